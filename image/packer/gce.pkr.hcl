# Imports the archive from `make image` into Google Compute Engine, as the image family `skelf`.

variable "project" {
  description = "The project that will own the image."
  default     = "your-project"
}

variable "bucket" {
  description = "An existing Cloud Storage bucket to upload through."
  default     = "your-bucket"
}

variable "archive" {
  default = "target/image/skelf-gce.tar.gz"
}

variable "name" {
  default = "skelf"
}

source "null" "archive" {
  communicator = "none"
}

build {
  sources = ["source.null.archive"]

  post-processors {
    post-processor "artifice" {
      files = [var.archive]
    }

    post-processor "googlecompute-import" {
      bucket                  = var.bucket
      image_family            = "skelf"
      image_guest_os_features = ["UEFI_COMPATIBLE"]
      image_name              = var.name
      keep_input_artifact     = true
      project_id              = var.project
    }
  }
}
