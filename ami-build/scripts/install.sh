#!/usr/bin/env bash
# Installs the package and the keys, and bakes the manifest if there is one. Packer runs it as root.
#   UPLOAD     the folder that holds PACKAGE and MANIFEST; it is removed
#   KEYS       each key file in base64, with spaces between
#   SEALED     true for an image that runs nothing else from user data
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

# A warning of cloud-init's is no reason to stop, but its work must be over.
cloud-init status --wait >/dev/null || true

# Each form also replaces any version that the source image has.
if [[ $PACKAGE == *.rpm ]]; then
    install=(rpm --upgrade --replacepkgs --oldpackage)
else
    install=(apt-get --yes --reinstall --allow-downgrades -o DPkg::Lock::Timeout=300 -o APT::Sandbox::User=root install)
fi
if ! command -v "${install[0]}" >/dev/null; then
    echo "this image cannot install $PACKAGE: give the rpm for al2023, and the deb for ubuntu" >&2
    exit 1
fi
DEBIAN_FRONTEND=noninteractive "${install[@]}" "$UPLOAD/$PACKAGE"

trust=()
for key in $KEYS; do
    file=$(mktemp "$UPLOAD/key-XXXXXX")
    base64 --decode <<<"$key" >"$file"
    trust+=(--trust "$file")
done
# A key that the source image trusts, and that is no longer listed, must not live on.
rm -rf /etc/nodeprep/trust.d
[[ ${SEALED:-} != true ]] || trust+=(--sealed)
nodeprep-agent install "${trust[@]}"

[[ -z $MANIFEST ]] || nodeprep-agent bake --manifest "$UPLOAD/$MANIFEST"
rm -rf "$UPLOAD"
