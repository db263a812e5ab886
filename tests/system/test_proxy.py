"""Who gets the proxy's variables, and what is in them."""

import email
import json
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from rig import planted, proxy
from rig.host import write
from rig.outside import FILES_URL, MEMBERS_URL

from system.project import AMI, PROXIED, script

URL = f"http://a%40b@{proxy.ADDRESS}"
NAMED = f"node.proxy = {{ https = '{URL}', http = '{URL}', no_proxy = ['.corp'] }}\n"
DUMP = "#!/usr/bin/python3\nimport json, os\njson.dump(dict(os.environ), open('/env', 'w'))"
ALWAYS = {"localhost", "127.0.0.1", "169.254.169.254", "172.20.0.0/16", ".internal", ".svc"}


def assert_proxied(variables):
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    assert {name: variables.get(name) for name in names} == dict.fromkeys(names, URL)
    assert variables["no_proxy"] == variables["NO_PROXY"]
    assert set(variables["no_proxy"].split(",")) >= ALWAYS | {".corp"}


@pytest.mark.parametrize("private", [False, True])
def test_scripts_get_it_and_bypass_it_for_a_private_endpoint_only(node, private):
    node.deliver(f"cluster.private_endpoint = {json.dumps(private)}\n" + NAMED + script("a", DUMP))
    assert node.converge().statuses["proxy"] == "changed"
    variables = json.loads(node.read("/env"))
    assert_proxied(variables)
    assert ("api.corp.test" in variables["no_proxy"].split(",")) == private


def test_bootstrap_gets_it_and_a_bundle_with_the_ca(node, project):
    node.write("/etc/eks/bootstrap.sh", DUMP, 0o755)
    custom = f"defaults = {{ os = 'ubuntu', ami = '{AMI}' }}\nnode.certs.a.file = 'root.crt'\n"
    node.deliver(custom + NAMED)
    node.prepare()
    variables = json.loads(node.read("/env"))
    assert_proxied(variables)
    assert project.authority.certificate.read_text() in node.read(variables["AWS_CA_BUNDLE"])


def test_nodeadm_gets_it_before_any_user_data_runs(project):
    project.build(NAMED)
    parts = email.message_from_string(project.user_data).walk()
    [body] = [p.get_payload() for p in parts if p.get_content_type() == "application/node.eks.aws"]
    assert_proxied(yaml.safe_load(body)["spec"]["instance"]["environment"]["default"])


def test_a_password_in_the_url_is_refused_and_not_repeated(project):
    done = project.build(f"node.proxy.https = 'http://a:{planted.TOKEN}@proxy:3128'", check=False)
    assert done.returncode == 2 and "secret" in done.stderr
    assert planted.found_in(done.stdout + done.stderr) == []


def test_a_script_reaches_the_outside_with_the_ca_and_the_password(node, project, outside):
    write(outside.files / "a", "content\n")
    outside.services.secrets.parameters["/proxy"] = planted.PROXY_CREDENTIALS + "\n"
    fetching = script("a", f"curl -fsS {FILES_URL}/a {MEMBERS_URL}/a >/got") + script("b", DUMP)
    node.deliver(PROXIED + "node.proxy.credentials.secret = 'ssm:/proxy'\n" + fetching)
    outside.authorize(project.nodeprep)
    node.converge()
    assert node.read("/got") == "content\n" * 2
    url = urlsplit(json.loads(node.read("/env"))["https_proxy"])
    assert f"{unquote(url.username)}:{unquote(url.password)}" == planted.PROXY_CREDENTIALS


def test_a_proxy_that_leaves_the_manifest_leaves_the_node(node):
    search = f"grep -rl {proxy.ADDRESS} /etc/systemd /etc/nodeprep/*.env"
    node.deliver(NAMED)
    node.prepare()
    assert "/containerd.service.d/" in node.sh(search, check=False).stdout
    node.deliver(script("a", DUMP))
    node.converge()
    assert node.sh(search, check=False).stdout == ""
    assert not [name for name in json.loads(node.read("/env")) if "proxy" in name.lower()]
