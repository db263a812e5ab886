"""IAM roles and instance profiles."""

import re

from ..errors import require
from ..state import check_tags, now, tag_map

OPERATIONS = """GetRole GetInstanceProfile ListInstanceProfilesForRole CreateInstanceProfile
    DeleteInstanceProfile AddRoleToInstanceProfile RemoveRoleFromInstanceProfile"""


def role_exists(state, arn):
    return any(role["Arn"] == arn for role in state.roles.values())


def _role(state, p):
    name = p["RoleName"]
    require(re.fullmatch(r"[\w+=,.@-]+", name), "ValidationError", "roleName is invalid.")
    require(name in state.roles, "NoSuchEntity", f"The role with name {name} cannot be found.")
    return state.roles[name]


def _profile(state, p):
    name = p["InstanceProfileName"]
    found = name in state.profiles and state.visible(("profile", name))
    require(found, "NoSuchEntity", f"Instance Profile {name} cannot be found.")
    return state.profiles[name]


def get_role(state, p):
    return {"Role": _role(state, p)}


def get_instance_profile(state, p):
    return {"InstanceProfile": _profile(state, p)}


def list_instance_profiles_for_role(state, p):
    role = _role(state, p)
    # IAM's listings leave tags out.
    found = [
        profile | {"Tags": None}
        for name, profile in state.profiles.items()
        if role in profile["Roles"] and state.visible(("profile", name))
    ]
    page, token = state.page("iam", found, p.get("Marker"), p.get("MaxItems", 100))
    return {"InstanceProfiles": page, "IsTruncated": bool(token), "Marker": token}


def create_instance_profile(state, p):
    name, path = p["InstanceProfileName"], p.get("Path", "/")
    require(re.fullmatch(r"[\w+=,.@-]+", name), "ValidationError", "The name is invalid.")
    taken = f"Instance Profile {name} already exists."
    require(name not in state.profiles, "EntityAlreadyExists", taken)
    check_tags("iam", tag_map(p.get("Tags")))
    state.profiles[name] = p | {
        "Path": path,
        "InstanceProfileId": state.new_id("aipa", name),
        "Arn": state.arn("iam", f"instance-profile{path}{name}"),
        "CreateDate": now(),
        "Roles": [],
    }
    state.created(("profile", name))
    return {"InstanceProfile": state.profiles[name]}


def delete_instance_profile(state, p):
    text = "Cannot delete entity, must remove roles from instance profile first."
    require(not _profile(state, p)["Roles"], "DeleteConflict", text)
    del state.profiles[p["InstanceProfileName"]]


def add_role_to_instance_profile(state, p):
    roles = _profile(state, p)["Roles"]
    text = "Cannot exceed quota for InstanceSessionsPerInstanceProfile: 1"
    require(not roles, "LimitExceeded", text, 409)
    roles.append(_role(state, p))


def remove_role_from_instance_profile(state, p):
    roles, role = _profile(state, p)["Roles"], _role(state, p)
    require(role in roles, "NoSuchEntity", f"The role {p['RoleName']} is not in the profile.")
    roles.remove(role)
