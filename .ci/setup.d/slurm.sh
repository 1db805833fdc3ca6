# shellcheck shell=bash
# Slurm, and the faults in links, for tests/clusters. Source it as root from the repository's root.
apt-get install -y -qq --no-install-recommends nftables libpmix-dev >/dev/null

# Installing Slurm would start its services, so it is only unpacked.
if [[ ! -e target/slurm/usr/sbin/slurmstepd ]]; then
  mkdir -p target/slurm
  (
    cd target/slurm
    apt-get -qq -o APT::Sandbox::User=root download slurmctld slurmd slurm-client slurm-wlm-basic-plugins
    for package in ./*.deb; do dpkg -x "$package" .; done
    rm ./*.deb
    for program in slurmctld slurmd slurmstepd; do ln -sf "$program-wlm" "usr/sbin/$program"; done
  )
fi
