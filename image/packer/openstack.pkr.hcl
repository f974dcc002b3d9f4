# Uploads the qcow2 from `make image` to OpenStack, with the `openstack` command's own credentials.

variable "image" {
  default = "target/image/skelf.qcow2"
}

variable "name" {
  default = "skelf"
}

source "null" "image" {
  communicator = "none"
}

build {
  sources = ["source.null.image"]

  provisioner "shell-local" {
    environment_vars = ["IMAGE=${var.image}", "NAME=${var.name}"]
    inline = [join(" ", [
      "openstack image create --disk-format qcow2 --container-format bare --min-ram 256",
      "--property hw_firmware_type=uefi --property hw_machine_type=q35",
      "--property hw_disk_bus=virtio --property hw_vif_model=virtio",
      "--property hw_vif_multiqueue_enabled=true --property os_secure_boot=disabled",
      "--file \"$IMAGE\" \"$NAME\"",
    ])]
  }
}
