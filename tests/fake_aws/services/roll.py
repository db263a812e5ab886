"""How EKS replaces the nodes of a managed group. A failure leaves those that it has replaced."""

from . import launch


class Roll:
    def __init__(self, state, group, asg):
        self.state, self.group, self.asg = state, group, asg
        self.old, self.failure = launch.members(state, asg), None
        self.waiting, self.error = list(self.old), None
        self.launched = {key: asg[key] for key in ("MixedInstancesPolicy", "_source")}

    def surge(self):
        config = self.group["updateConfig"]
        if self.old and config.get("updateStrategy") != "MINIMAL":
            zones = {instance["Placement"]["AvailabilityZone"] for instance in self.old}
            share = len(self.old) * config.get("maxUnavailablePercentage", 0) // 100
            extra = max(2 * len(zones), config.get("maxUnavailable", share))
            self.failure = launch.resize(self.state, self.asg, extra)

    def replace_slowly(self, issue_of):
        """Replaces one node in each `replacement_time`, where there is one."""

        def step():
            if self.waiting and not self.error:
                self.error = self._replace(self.waiting.pop(0), issue_of)
                self.state.clock.after(self.state.replacement_time, step)

        if self.state.replacement_time:
            self.state.clock.after(self.state.replacement_time, step)

    def is_due(self):
        is_at_work = self.state.replacement_time and self.waiting and not self.error
        return not is_at_work and launch.are_decided(self.state, self.asg)

    def _replace(self, instance, issue_of):
        state, asg = self.state, self.asg
        if state.drain and not state.drain(instance):
            text = "Reached max retries while trying to evict pods from nodes in node group"
            return {"errorCode": "PodEvictionFailure", "errorMessage": text, "resourceIds": []}
        launch.terminate(state, asg, [instance])
        new = [i for i in launch.members(state, asg) if i not in self.old]
        extra = len(launch.members(state, asg)) + 1 - asg["DesiredCapacity"]
        if len(new) < asg["DesiredCapacity"]:
            return self._error(issue_of(launch.resize(state, asg, extra)))
        return None

    def finish(self, issue_of):
        """The update's error, if any. `issue_of(launch_failure)` is the group's issue."""
        state, asg = self.state, self.asg
        error = self.error or self._error(issue_of(self.failure))
        while self.waiting and not error:
            error = self._replace(self.waiting.pop(0), issue_of)
        if error:
            new = [i for i in launch.members(state, asg) if i not in self.old]
            launch.terminate(
                state, asg, [i for i in new if i["InstanceId"] in error["resourceIds"]]
            )
            launch.terminate(state, asg, launch.members(state, asg)[asg["DesiredCapacity"] :])
            asg.update(self.launched)
        launch.resize(state, asg)
        return error

    def _error(self, issue):
        if not issue:
            return None
        if issue["code"] == "Ec2LaunchTemplateInvalidConfiguration":
            code, text = "Unknown", issue["message"]
        else:
            code = "NodeCreationFailure"
            text = "Couldn't proceed with upgrade process as new nodes are not joining node group "
            text += self.group["nodegroupName"]
        old = {instance["InstanceId"] for instance in self.old}
        failed = [name for name in issue.get("resourceIds", []) if name not in old]
        return {"errorCode": code, "errorMessage": text, "resourceIds": failed}
