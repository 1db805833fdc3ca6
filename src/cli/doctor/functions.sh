# A step that fails does not stop the others.
step() {
  "$@" || { echo "failed: $*" >&2; status=1; }
}

write_file() {
  printf '%s\n' "$2" > "$1"
}

add_kernel_option() {
  echo "$1 takes effect at the next boot"
  if command -v grubby > /dev/null; then
    grubby --update-kernel=ALL --args="$1"
  else
    forget_kernel_option "$1" &&
      echo "GRUB_CMDLINE_LINUX=\"\$GRUB_CMDLINE_LINUX $1\" # busmark" >> /etc/default/grub &&
      update_grub
  fi
}

remove_kernel_option() {
  if command -v grubby > /dev/null; then
    grubby --update-kernel=ALL --remove-args="$1"
  else
    forget_kernel_option "$1" && update_grub
  fi
}

forget_kernel_option() {
  sed -i "/ $1\" # busmark\$/d" /etc/default/grub
}

update_grub() {
  if command -v grub2-mkconfig > /dev/null; then
    grub2-mkconfig -o /boot/grub2/grub.cfg
  else
    grub-mkconfig -o /boot/grub/grub.cfg
  fi
}

if [ "$(uname -n)" != "$host" ]; then
  printf 'This script was written for the host %s.\n' "$host" >&2
  exit 2
fi
status=0
case "${1-apply}" in
  apply) apply ;;
  undo) undo ;;
  *) echo "usage: $0 [apply|undo]" >&2; status=2 ;;
esac
exit "$status"
