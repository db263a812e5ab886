"""Parameter Store."""

from ..errors import require
from ..state import now

OPERATIONS = "GetParameter"


def get_parameter(state, p):
    name = p["Name"]
    require(name in state.parameters, "ParameterNotFound", "")
    account = "" if name.startswith("/aws/") else state.account
    parameter = {"Name": name, "Type": "String", "Value": state.parameters[name], "Version": 1}
    arn = state.arn("ssm", f"parameter/{name.lstrip('/')}", account)
    return {"Parameter": parameter | {"ARN": arn, "DataType": "text", "LastModifiedDate": now()}}
