# shellcheck shell=sh disable=SC2154 # The rig sets $guest, the folder for the machine's files.
# An emulated Debian 12 machine, with Linux 6.1, systemd and no network. At each boot it runs
# /src/job, from the archive that it was given. KERNEL names another kernel package.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
kernel=${KERNEL:-linux-image-cloud-amd64}

# Usage: make_guest PACKAGES ENDING [MMDEBSTRAP_OPTION...]
# ENDING is what systemd does after the job.
make_guest() {
	echo "Making the guest's disk; this takes a few minutes, once."
	rm -rf "$(dirname "$guest")"
	mkdir -p "$guest/download"
	sources=/etc/apt/sources.list.d/debian.sources
	[ -e $sources ] || sources=/etc/apt/sources.list
	include=systemd-sysv,udev,dbus,kmod,$1 ending=$2
	shift 2
	mmdebstrap --quiet --variant=apt --include="$include" "$@" bookworm "$guest/root" $sources

	# Unpacked rather than installed: it needs no initrd and no boot loader.
	image=$(apt-cache depends "$kernel" | awk '/Depends: linux-image/ { print $2; exit }')
	(cd "$guest/download" && apt-get -qq -o APT::Sandbox::User=root download "$image")
	dpkg-deb -x "$guest"/download/*.deb "$guest/download"
	cp "$guest"/download/boot/vmlinuz-* "$guest/vmlinuz"
	cp -a "$guest/download/lib/modules" "$guest/root/usr/lib/"
	chroot "$guest/root" depmod "${image#linux-image-}"

	cat >"$guest/root/etc/systemd/system/job.service" <<-END
		[Unit]
		Wants=multi-user.target
		After=multi-user.target
		SuccessAction=$ending
		FailureAction=$ending
		[Service]
		Type=oneshot
		OOMPolicy=continue
		TasksMax=infinity
		ExecStart=sh -c 'mkdir -p /src && tar xf /job.tar -C /src && sh /src/job; echo EXIT=\$\$?'
		StandardOutput=tty
		TTYPath=/dev/ttyS1
	END
	mkfs.ext4 -q -d "$guest/root" "$guest/new.img" 60G
	rm -rf "$guest/root" "$guest/download"
	mv "$guest/new.img" "$guest/disk.img"
}

# Puts $guest/job.tar on a copy of the disk, which is thrown away at the end.
load_job() {
	trap 'rm -f "$guest/run.img"' EXIT
	trap 'exit 130' INT TERM
	cp --sparse=always "$guest/disk.img" "$guest/run.img"
	printf 'rm /job.tar\nwrite %s /job.tar\n' "$guest/job.tar" |
		debugfs -w "$guest/run.img" >/dev/null 2>&1
}

# Usage: boot KERNEL_OPTIONS
boot() {
	timeout --foreground 7200 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nic none \
		-nodefaults -display none -no-reboot -kernel "$guest/vmlinuz" \
		-append "root=/dev/nvme0n1 rw console=ttyS0 quiet panic=-1 systemd.unit=job.service $1" \
		-drive "if=none,id=disk,file=$guest/run.img,format=raw,cache=unsafe" \
		-device nvme,serial=cubby,drive=disk -serial "file:$guest/console.log" -serial stdio \
		</dev/null | tee "$guest/job.log"
}

check_job() {
	if ! grep -q '^EXIT=0' "$guest/job.log"; then
		echo "The guest's job failed; its kernel's messages are in $guest/console.log" >&2
		exit 1
	fi
}
