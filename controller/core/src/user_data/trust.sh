# shellcheck shell=sh
  export CURL_CA_BUNDLE=/run/nodeprep/ca.pem
  cat @FETCH_CA@ /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/certs/ca-certificates.crt >$CURL_CA_BUNDLE 2>/dev/null
