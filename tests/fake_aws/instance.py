"""AWS as an instance sees it: IMDSv2 with a role, and an S3 that checks signatures."""

import json
import re
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from .errors import AwsError, require
from .policy import Need, allows
from .server import Server
from .wire import Response, write

SESSION = "metadata-session"
ROLES = "/latest/meta-data/iam/security-credentials/"
#: Dummies, with the characters of real ones that a URL must escape.
ROLE = Credentials("testing-role", "testing/secret+of+the/role", "testing//token+of/the+role==")


class InstanceServices:
    """Serves both on one loopback port. `policy` is the role's."""

    def __init__(self, aws, policy, port=0):
        self._aws, self._policy = aws, policy
        #: Each request to S3: its key, "header" or "query" for how it was signed, and the outcome.
        self.fetches = []
        self._server = Server(self._answer, port)
        self.url = self._server.url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop()

    def _answer(self, request):
        if request.target.startswith("/latest/"):
            return self._metadata(request)
        bucket, _, key = unquote(urlsplit(request.target).path)[1:].partition("/")
        style = "header" if "Authorization" in request.headers else "query"
        try:
            self._authenticate(request, style)
            need = Need("s3:GetObject", self._aws.state.arn("s3", f"{bucket}/{key}", ""))
            require(request.method == "GET" and allows(self._policy, need), "AccessDenied", key)
            found = self._aws.call("s3", "GetObject", Bucket=bucket, Key=key)
        except AwsError as error:
            self.fetches.append((key, style, error.code))
            return write.error("s3", error)
        self.fetches.append((key, style, "ok"))
        return write.result("s3", "GetObject", found)

    def _metadata(self, request):
        if (request.method, request.target) == ("PUT", "/latest/api/token"):
            has_ttl = "X-aws-ec2-metadata-token-ttl-seconds" in request.headers
            return Response(200, body=SESSION.encode()) if has_ttl else Response(400)
        if request.headers.get("X-aws-ec2-metadata-token") != SESSION:
            return Response(401)
        credentials = {
            "Code": "Success",
            "Type": "AWS-HMAC",
            "AccessKeyId": ROLE.access_key,
            "SecretAccessKey": ROLE.secret_key,
            "Token": ROLE.token,
            "Expiration": "2099-01-01T00:00:00Z",
        }
        text = {
            ROLES: "node",
            f"{ROLES}node": json.dumps(credentials, indent=2, separators=(",", " : ")),
            "/latest/meta-data/placement/region": self._aws.state.region,
        }.get(request.target)
        return Response(200, body=text.encode()) if text else Response(404)

    def _authenticate(self, request, style):
        """Signs the request again with botocore, and compares."""
        url, headers, region = urlsplit(request.target), request.headers, self._aws.state.region
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        if style == "header":
            require("x-amz-content-sha256" in headers, "InvalidRequest", "No payload hash")
            claims = dict(re.findall(r"(\w+)=([^, ]+)", headers["Authorization"]))
            claims |= {name: headers.get(f"X-Amz-{name}") for name in ("Date", "Security-Token")}
        else:
            claims = {name.removeprefix("X-Amz-"): value for name, value in query.items()}
            query.pop("X-Amz-Signature", None)
        signed, date = claims.get("SignedHeaders", "").split(";"), claims.get("Date") or ""
        compulsory = {"host", *(name for name in map(str.lower, headers) if "x-amz-" in name)}
        require(compulsory <= set(signed), "AccessDenied", "A header is not signed")
        scope = f"{ROLE.access_key}/{date[:8]}/{region}/s3/aws4_request"
        require(claims.get("Credential") == scope, "AuthorizationHeaderMalformed", "Wrong scope")
        require(claims.get("Security-Token") == ROLE.token, "InvalidToken", "Wrong token")

        kept = {name: headers.get(name, "") for name in signed}
        again = AWSRequest(request.method, self.url + url.path, kept, params=query)
        again.context["timestamp"] = date
        signer = (S3SigV4Auth if style == "header" else S3SigV4QueryAuth)(ROLE, "s3", region)
        text = signer.string_to_sign(again, signer.canonical_request(again))
        matches = claims.get("Signature") == signer.signature(text, again)
        require(matches, "SignatureDoesNotMatch", "The signature does not match", 403)
