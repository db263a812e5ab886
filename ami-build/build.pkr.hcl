# What is done on the instance.

locals {
  upload = "/tmp/nodeprep-build"
  # A script is given to bash, since a hardened image's /tmp is noexec.
  as_root = "sudo env {{ .Vars }} bash {{ .Path }}"
  keys    = [for key in var.trust : file(abspath(key))]

  # For a live group, `nodeprep build` writes this too.
  beside_manifest = "${dirname(var.manifest)}/whole-manifest.json"
  whole_manifest  = var.manifest != "" && fileexists(abspath(local.beside_manifest)) ? local.beside_manifest : ""
}

build {
  sources = ["source.amazon-ebs.eks"]

  provisioner "shell" {
    inline          = ["mkdir -m 700 ${local.upload}"]
    execute_command = "bash {{ .Path }}"
  }

  provisioner "file" {
    sources     = compact([var.package, var.manifest, local.whole_manifest])
    destination = "${local.upload}/"
  }

  provisioner "shell" {
    script          = "${path.root}/scripts/install.sh"
    execute_command = local.as_root
    environment_vars = concat([for name, value in var.environment : "${name}=${value}"], [
      "UPLOAD=${local.upload}",
      "PACKAGE=${basename(var.package)}",
      "MANIFEST=${var.manifest == "" ? "" : basename(var.manifest)}",
      "SEALED=${var.sealed}",
      "KEYS=${join(" ", [for key in local.keys : base64encode(key)])}",
    ])
  }

  provisioner "shell" {
    script          = "${path.root}/scripts/clean.sh"
    execute_command = local.as_root
  }
}
