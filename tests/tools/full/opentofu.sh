# shellcheck shell=bash disable=SC2154
# OpenTofu and the real AWS provider.
install_tool() {
    conda "$1" opentofu=1.11 terraform-provider-aws=6.46
    ln -sf "$1/bin/tofu" "$tools/bin"
    ln -sf "$1"/plugins/*/hashicorp/aws/*/*/terraform-provider-aws_* "$tools/bin/terraform-provider-aws"
}
