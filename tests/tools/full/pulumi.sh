# shellcheck shell=bash disable=SC2154
# Pulumi's SDK with the real AWS provider's types, TypeScript, and a Node.js to run them.
install_tool() {
    conda "$1/node" nodejs=22
    PATH=$1/node/bin:$PATH npm install --prefix "$1" --silent --ignore-scripts --no-audit --no-fund \
        @pulumi/aws@7.48 @pulumi/pulumi@3.276 @types/node@20 typescript@5.9
    ln -sfn "$1" "$tools/pulumi"
}
