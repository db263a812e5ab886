# shellcheck shell=bash
# What the AL2 and Ubuntu stand-ins for bootstrap.sh share.

declare -A flag=([--use-max-pods]=true [--ip-family]=ipv4 [--kubelet-extra-args]="")
known_flags=(
    --apiserver-endpoint --b64-cluster-ca --dns-cluster-ip --kubelet-extra-args --use-max-pods
    --ip-family --service-ipv6-cidr --aws-api-retry-attempts --pause-container-account
    --pause-container-version --container-runtime --enable-docker-bridge --docker-config-json
)
kubelet_config=/etc/kubernetes/kubelet/kubelet-config.json

# As in the real scripts, an unknown flag is no error: the first stray word is the cluster's name.
read_arguments() {
    local words=()
    record-call bootstrap.sh "$@"
    (umask 077 && env --null >/root/bootstrap-environment)
    while (($#)); do
        if [[ $1 == -h || $1 == --help ]]; then
            exit 1
        elif [[ " ${known_flags[*]} " == *" $1 "* ]]; then
            flag[$1]=$2
            shift
        else
            words+=("$1")
        fi
        shift
    done
    cluster=${words[0]:?the cluster has no name}
}

sandbox_image() {
    echo "ecr.rig.test/eks/pause:${flag[--pause-container-version]:-3.5}"
}

# The placeholders are replaced in place, so a second call cannot change them.
write_kubeconfig() {
    if [[ -z ${flag[--apiserver-endpoint]:-} || -z ${flag[--b64-cluster-ca]:-} ]]; then
        aws eks describe-cluster --name "$cluster"
    fi
    mkdir -p /etc/kubernetes/pki
    base64 -d <<<"${flag[--b64-cluster-ca]}" >/etc/kubernetes/pki/ca.crt
    sed -i -e "s,MASTER_ENDPOINT,${flag[--apiserver-endpoint]}," -e "s,CLUSTER_NAME,$cluster," \
        /var/lib/kubelet/kubeconfig
}

dns_address() {
    if [[ ${flag[--dns-cluster-ip]:-} ]]; then
        echo "${flag[--dns-cluster-ip]}"
    elif [[ ${flag[--service-ipv6-cidr]:-} ]]; then
        echo "${flag[--service-ipv6-cidr]%/*}a"
    elif [[ ${flag[--service-ipv4-cidr]:-} ]]; then
        echo "${flag[--service-ipv4-cidr]%.*}.10"
    else
        echo 172.20.0.10 # the guess for a VPC in 10.0.0.0/8
    fi
}

# edit_kubelet_config JQ-FILTER
edit_kubelet_config() {
    local filter=$1 edited
    [[ ${flag[--use-max-pods]} != true ]] || filter+=' | .maxPods = 17'
    edited=$(jq "$filter" "$kubelet_config")
    echo "$edited" >"$kubelet_config"
}

identity_flags() {
    local name
    name=$(aws ec2 describe-instances) || return
    echo "--node-ip=10.0.2.15 --hostname-override=$name"
}
