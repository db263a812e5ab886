# What goes into the image.

variable "os" {
  description = "The EKS image to start from: al2023 or ubuntu."
  type        = string
  default     = "al2023"

  validation {
    condition     = contains(["al2023", "ubuntu"], var.os)
    error_message = "Set os to al2023 or ubuntu."
  }
}

variable "package" {
  description = "The agent's rpm for al2023, or its deb for ubuntu."
  type        = string

  validation {
    condition     = regex_replace(var.package, "[.](rpm|deb)$", "") != var.package
    error_message = "Set package to an rpm or deb from packaging/build-packages."
  }
}

variable "trust" {
  description = "Files of public keys. Nodes of this image accept no other signer."
  type        = list(string)

  validation {
    condition     = length(var.trust) > 0 && !contains([for key in var.trust : can(split("PUBLIC KEY", file(abspath(key)))[1])], false)
    error_message = "List at least one file in trust, and only files that exist and hold a public key."
  }

  validation {
    condition     = !contains([for key in var.trust : can(split("PRIVATE KEY", file(abspath(key)))[1])], true)
    error_message = "A file in trust holds a private key, which must stay on this machine. List the public one."
  }
}

variable "sealed" {
  description = "Whether the image runs nothing from user data but what those keys signed."
  type        = bool
  default     = false
}

variable "manifest" {
  description = "A manifest.json from `nodeprep build`, to do its work ahead of boot."
  type        = string
  default     = ""
}

variable "environment" {
  description = "Variables for the build alone, such as https_proxy."
  type        = map(string)
  default     = {}
}

variable "ssh_username" {
  description = "A user who may sudo. By default, the stock image's."
  type        = string
  default     = ""
}

locals {
  ssh_username = coalesce(var.ssh_username, var.os == "ubuntu" ? "ubuntu" : "ec2-user")
}
