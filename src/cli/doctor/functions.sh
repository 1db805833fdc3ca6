# A step that fails does not stop the others.
step() {
  "$@" || { echo "failed: $*" >&2; status=1; }
}

write_file() {
  printf '%s\n' "$2" > "$1"
}

# The first argument names the rule, and the others are the lines that a service runs at every boot.
run_at_boot() {
  service=busmark-$1
  shift
  mkdir -p /etc/busmark && printf '%s\n' "$@" > "/etc/busmark/$service.sh" &&
    printf '%s\n' '[Unit]' "Description=Settings from busmark doctor ($service)" \
      'After=systemd-modules-load.service nvidia-persistenced.service' \
      '[Service]' 'Type=oneshot' "ExecStart=/bin/sh /etc/busmark/$service.sh" \
      '[Install]' 'WantedBy=multi-user.target' > "/etc/systemd/system/$service.service" &&
    systemctl enable "$service.service"
}

stop_running_at_boot() {
  systemctl disable "busmark-$1.service"
  rm -f "/etc/systemd/system/busmark-$1.service" "/etc/busmark/busmark-$1.sh"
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
