# shellcheck shell=sh disable=SC2154
pull() {
  @WAY@
  imds=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
  ask() { curl -fsSL --max-redirs 0 --noproxy '*' -m 5 "$@"; }
  token=$(ask -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${imds%/}/latest/api/token") || return 200
  role() { ask -H "X-aws-ec2-metadata-token: $token" "${imds%/}/latest/meta-data/iam/security-credentials/$1"; }
  name=$(role '') && keys=$(role "$name") || return 200
  field() { printf '%s\n' "$keys" | sed -n "s/.*\"$1\" *: *\"\([^\"]*\)\".*/\1/p"; }
  url=${AWS_ENDPOINT_URL_S3:-$AWS_ENDPOINT_URL}
  url=${url:+${url%/}/@AGENTS_PATH@}
  printf 'user = "%s:%s"\nheader = "x-amz-security-token: %s"\n' "$(field AccessKeyId)" "$(field SecretAccessKey)" "$(field Token)" |
    curl -fsSL --max-redirs 0 -m 60 --connect-timeout 10 --max-filesize 67108864 --config - --aws-sigv4 aws:amz:@REGION@:s3 \
      -H 'x-amz-content-sha256: @EMPTY_SHA256@' -o "$agent" "${url:-@AGENTS_URL@}/$sum"
}
