"""STS."""

OPERATIONS = "GetCallerIdentity"


def get_caller_identity(state, _):
    return {"Account": state.account, "Arn": state.caller, "UserId": "AROAEXAMPLE:pipeline"}
