"""Moto mode: a moto server answers what it implements, and the fake only the rest."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from urllib.parse import unquote

from botocore.exceptions import ClientError

from . import services
from .clients import client
from .errors import AwsError
from .services import nodegroup_rules, templates
from .state import ACCOUNT, now
from .wire import Response

#: Moto has no placement groups, access entries, updates or Auto Mode. Its Sign ignores
#: MessageType, its scaling activities are empty, its EKS tags only clusters, and it lacks the
#: fake's images and parameters.
FORWARDED = {
    "sts": "GetCallerIdentity",
    "s3": services.s3.OPERATIONS,
    "iam": services.iam.OPERATIONS,
    "ec2": f"""{templates.OPERATIONS} DescribeInstanceTypes DescribeInstances DescribeSubnets
        DescribeSecurityGroups DescribeKeyPairs DescribeRouteTables GetConsoleOutput CreateTags
        DeleteTags""",
    "autoscaling": services.autoscaling.OPERATIONS.replace("DescribeScalingActivities", ""),
    "eks": """CreateNodegroup DescribeNodegroup ListNodegroups UpdateNodegroupConfig
        DeleteNodegroup""",
}

#: Unasked, moto lists 15 templates, and gives no token for the rest.
MOST_TEMPLATES = 200


class Moto:
    """A moto server on loopback. It serves one FakeAws at a time, and is reset for each."""

    def __init__(self):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self._folder = tempfile.TemporaryDirectory()
        self._process = self._images = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _start(self, images):
        self.stop()
        path = os.path.join(self._folder.name, "amis.json")
        with open(path, "w") as file:
            json.dump(images, file)
        self._images = images
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)],
            env=os.environ | {"MOTO_AMIS_PATH": path, "MOTO_ACCOUNT_ID": ACCOUNT},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        deadline = time.monotonic() + 90
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        raise RuntimeError("moto did not start")

    def _http(self, method, target, headers, body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, target, body, headers)
            answer = connection.getresponse()
            own = {"connection", "date", "server", "transfer-encoding"}
            own |= set() if method == "HEAD" else {"content-length"}
            kept = {k.title(): v for k, v in answer.getheaders() if k.lower() not in own}
            return Response(answer.status, kept, answer.read())
        finally:
            connection.close()

    def attach(self, state, world):
        """Builds the world in moto, and gives the fake's resources moto's ids."""
        images = [
            {"ami_id": key, "name": image["Name"], "architecture": image["Architecture"]}
            for key, image in state.images.items()
        ]
        if images != self._images:
            self._start(images)
        self._http("POST", "/moto-api/reset", {}, b"")
        self._state, self._world, self._clients, self._moved = state, world, {}, {}
        ec2, iam = self._client("ec2"), self._client("iam")
        vpc = world.vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        ids = {}
        for key, subnet in list(state.subnets.items()):
            place = {name: subnet[name] for name in ("AvailabilityZone", "CidrBlock")}
            new = ids[key] = ec2.create_subnet(VpcId=vpc, **place)["Subnet"]["SubnetId"]
            ec2.modify_subnet_attribute(
                SubnetId=new, MapPublicIpOnLaunch={"Value": subnet["_public"]}
            )
            state.subnets[new] = state.subnets.pop(key) | {"SubnetId": new, "VpcId": vpc}
        for key, group in list(state.security_groups.items()):
            made = ec2.create_security_group(
                GroupName=group["GroupName"], Description="-", VpcId=vpc
            )
            new = ids[key] = made["GroupId"]
            state.security_groups[new] = state.security_groups.pop(key) | {
                "GroupId": new,
                "VpcId": vpc,
            }
        for listed in world.private_subnets, world.public_subnets, world.security_groups:
            listed[:] = map(ids.get, listed)
        own = world.cluster_security_group = ids[world.cluster_security_group]
        world.cluster["resourcesVpcConfig"] |= {"vpcId": vpc, "clusterSecurityGroupId": own}
        ec2.create_key_pair(KeyName=world.key_pair, KeyType="ed25519")
        for name, role in state.roles.items():
            trust = unquote(role["AssumeRolePolicyDocument"])
            iam.create_role(RoleName=name, AssumeRolePolicyDocument=trust)
        place = {"CreateBucketConfiguration": {"LocationConstraint": state.region}}
        self._client("s3").create_bucket(
            Bucket=world.bucket, **{} if state.region == "us-east-1" else place
        )
        self._client("eks").create_cluster(
            **{key: world.cluster[key] for key in ("name", "version", "roleArn")},
            resourcesVpcConfig={"subnetIds": world.private_subnets},
        )
        return self

    def _client(self, service):
        if service not in self._clients:
            self._clients[service] = client(
                service, f"http://127.0.0.1:{self.port}", self._state.region
            )
        return self._clients[service]

    def takes(self, service, operation, params):
        own = any(resource.startswith("pg-") for resource in params.get("Resources", []))
        return not own and operation in FORWARDED.get(service, "").split()

    def call(self, service, operation, params):
        if not self.takes(service, operation, params):
            return self.run_here(self._state, service, operation, params)
        try:
            return getattr(self._client(service), services.xform_name(operation))(**params)
        except ClientError as error:
            detail = error.response["Error"]
            raise AwsError(detail["Code"], detail["Message"]) from None

    def forward(self, call, request):
        headers = {
            k: v
            for k, v in request.headers.items()
            if k.lower() not in ("transfer-encoding", "expect")
        }
        body = request.body
        if call.operation == "DescribeLaunchTemplates" and "MaxResults" not in call.params:
            body += f"&MaxResults={MOST_TEMPLATES}".encode()
            headers = {k: v for k, v in headers.items() if k.lower() != "content-length"}
        response = self._http(request.method, request.target, headers, body)
        if response.status >= 300:
            call.outcome = f"HTTP {response.status}"
        elif call.operation == "DescribeNodegroup":
            group = json.loads(response.body)["nodegroup"]
            response.body = json.dumps({"nodegroup": self._completed(group)}).encode()
        elif call.operation == "UpdateNodegroupConfig":
            update = json.loads(response.body)["update"]
            own = {"createdAt": now(), "_nodegroup": call.params["nodegroupName"]}
            self._state.updates[update["id"]] = update | own
        elif call.operation == "CreateNodegroup":
            self._created(json.loads(response.body)["nodegroup"], call.params)
        return response

    def _created(self, group, params):
        """Notes the image and version, for which moto reports constants."""
        state, version, data = self._state, self._world.cluster["version"], {}
        moved = self._moved[group["nodegroupArn"]] = {"version": version}
        if "launchTemplate" in params:
            self._pull_templates(only=params["launchTemplate"].get("id"))
            moved["launchTemplate"], data = nodegroup_rules.template(
                state, params["launchTemplate"]
            )
            moved |= {
                "diskSize": None,
                "remoteAccess": None,
                "instanceTypes": params.get("instanceTypes"),
            }
        if "ImageId" in data:
            moved |= {"amiType": "CUSTOM", "releaseVersion": data["ImageId"]}
        else:
            kind = params.get("amiType", "AL2023_x86_64_STANDARD")
            image = nodegroup_rules.release(state, kind, version, params.get("releaseVersion"))
            moved |= {"amiType": kind, "releaseVersion": image["_release"]}

    def _completed(self, group):
        return group | self._moved.get(group["nodegroupArn"], {})

    def pull(self):
        """Copies moto's templates and groups, which the fake's own calls refer to."""
        state, eks = self._state, self._client("eks")
        state.templates, state.nodegroups = {}, {}
        self._pull_templates()
        scaling = self._client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
        state.asgs = {group["AutoScalingGroupName"]: group for group in scaling}
        cluster = {"clusterName": self._world.cluster_name}
        for name in eks.list_nodegroups(**cluster)["nodegroups"]:
            group = eks.describe_nodegroup(nodegroupName=name, **cluster)["nodegroup"]
            state.nodegroups[name] = self._completed(group) | {"_asg": None}

    def _pull_templates(self, only=None):
        ec2 = self._client("ec2")
        which = {"LaunchTemplateIds": [only]} if only else {"MaxResults": MOST_TEMPLATES}
        for template in ec2.describe_launch_templates(**which)["LaunchTemplates"]:
            key = template["LaunchTemplateId"]
            versions = ec2.describe_launch_template_versions(LaunchTemplateId=key)
            numbered = {v["VersionNumber"]: v for v in versions["LaunchTemplateVersions"]}
            self._state.templates[key] = template | {"_versions": numbered}

    def pull_instances(self):
        """Copies their tags, on which the right to read a console depends."""
        for reservation in self._client("ec2").describe_instances()["Reservations"]:
            for found in reservation["Instances"]:
                own = {"Tags": found.get("Tags"), "State": {"Name": "in moto"}, "Placement": {}}
                self._state.instances[found["InstanceId"]] = own

    def run_here(self, state, service, operation, params):
        if params.keys() & {"nodegroupName", "resourceArn"}:
            self.pull()
        result = services.run(state, service, operation, params)
        for group in state.nodegroups.values():
            if group["nodegroupArn"] == params.get("resourceArn"):
                self._moved.setdefault(group["nodegroupArn"], {})["tags"] = group["tags"]
        if operation == "UpdateNodegroupVersion":
            state.finish(("eks", params["nodegroupName"]))
            group = state.nodegroups[params["nodegroupName"]]
            keys = "launchTemplate", "version", "releaseVersion"
            self._moved.setdefault(group["nodegroupArn"], {}).update(
                {k: group[k] for k in keys if k in group}
            )
        return result
