# Boots a throwaway copy of the image, and packages the original if the copy came up.
# Run it through `make image`, which makes the copy and presses its power button.

variable "image" {
  description = "The raw image to package. It is never booted, so it holds no secret."
  default     = "../../target/release/skelf.img"
}

variable "output" {
  description = "The folder for the results."
  default     = "../../target/image"
}

variable "scratch" {
  description = "A private folder that holds check.img, the throwaway copy."
  default     = "../../target/image-check"
}

variable "firmware" {
  description = "OVMF's code."
  default     = "/usr/share/OVMF/OVMF_CODE_4M.fd"
}

source "qemu" "check" {
  accelerator      = "tcg"
  communicator     = "none"
  cpus             = 2
  disk_image       = true
  disk_size        = "1G"
  format           = "qcow2"
  headless         = true
  iso_checksum     = "none"
  iso_url          = "${var.scratch}/check.img"
  machine_type     = "q35"
  memory           = 256
  output_directory = "${var.scratch}/machine"
  shutdown_timeout = "15m"
  skip_compaction  = true
  vm_name          = "disk"
  boot_wait        = "-1s"
  qemuargs = [
    ["-cpu", "max"],
    ["-drive", "if=pflash,format=raw,snapshot=on,file=${var.firmware}"],
    ["-drive", "if=virtio,format=qcow2,file=${var.scratch}/machine/disk"],
    ["-netdev", "user,id=net,ipv6=off"],
    ["-device", "virtio-net-pci,netdev=net,romfile="],
    ["-serial", "file:${var.scratch}/console"],
    ["-monitor", "unix:${var.scratch}/monitor,server=on,wait=off"],
  ]
}

build {
  sources = ["source.qemu.check"]

  post-processor "shell-local" {
    environment_vars = ["IMAGE=${var.image}", "OUTPUT=${var.output}", "SCRATCH=${var.scratch}"]
    inline = [
      "grep -aq '^ready' \"$SCRATCH/console\"",
      "grep -aq '^power off' \"$SCRATCH/console\"",
      "cd \"$OUTPUT\"",
      "qemu-img convert -f raw -O raw \"$IMAGE\" skelf.raw",
      "qemu-img convert -f raw -O qcow2 -c \"$IMAGE\" skelf.qcow2",
      # Compute Engine wants a GNU tar of one sparse file, disk.raw, of a whole number of GiB.
      "qemu-img convert -f raw -O raw \"$IMAGE\" \"$SCRATCH/disk.raw\"",
      "truncate --size=%1G \"$SCRATCH/disk.raw\"",
      "tar --format=oldgnu -Sczf skelf-gce.tar.gz -C \"$SCRATCH\" disk.raw",
      "sha256sum skelf.raw skelf.qcow2 skelf-gce.tar.gz > SHA256SUMS",
    ]
  }
}
