"""What is asked on a terminal, and what happens while the question stands."""

import os
import select

import pytest

from aws import views
from aws.project import PATIENCE, script


@pytest.fixture
def ask(project):
    """Starts a command on a terminal. Gives a function that answers its questions, and waits."""
    keyboard, terminal = os.openpty()

    def until_a_question(running):
        errors, seen = running.process.stderr.fileno(), b""
        while b"?" not in seen:
            assert select.select([errors], [], [], PATIENCE)[0], seen
            assert (more := os.read(errors, 4096)), seen
            seen += more

    def ask(*arguments):
        running = project.start(*arguments, stdin=terminal)
        until_a_question(running)

        def answer(*lines, expect):
            os.write(keyboard, "".join(f"{line}\n" for line in lines).encode())
            return running.finish(expect)

        return answer

    yield ask
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize("line", ["no", ""])
def test_anything_but_yes_changes_nothing(ask, aws, line):
    ask("apply")(line, expect=1)
    assert aws.writes() == []


def test_yes_applies_and_destroys(ask, aws, kubelets):
    ask("apply")("yes", expect=0)
    assert views.nodegroup(aws)["status"] == "ACTIVE"
    ask("destroy")("yes", expect=0)
    assert views.inventory(aws) == set()


def test_turning_auto_mode_off_takes_a_second_answer(project, ask, world):
    project.file["cluster"]["auto_mode"] = {"enabled": True}
    project.apply()
    project.file["cluster"]["auto_mode"] = {"enabled": False}
    assert ask("apply")("yes", "yes", expect=1).writes == []
    ask("apply")("yes", "prod", expect=0)
    assert not world.cluster["computeConfig"]["enabled"]


#: What somebody else does while the question stands.
MEANWHILE = {
    "a new version": lambda world: world.edit_template(views.WEB, KeyName="ops"),
    "new bounds": lambda world: world.edit_nodegroup("web", scalingConfig={"maxSize": 77}),
    "a rotated CA": lambda world: world.rotate_ca(),
}


@pytest.mark.parametrize("event", MEANWHILE)
def test_a_plan_that_went_stale_is_not_carried_out(project, web, ask, world, event):
    project.without_store()
    project.apply()
    web.update(size={"max": 9}, node=script())
    answer = ask("apply")
    MEANWHILE[event](world)
    result = answer("yes", expect=1)
    assert ("changed" in result.stderr, result.writes) == (True, [])


def test_the_autoscaler_does_not_make_a_plan_stale(project, web, ask, world):
    project.apply()
    web.update(size={"max": 9})
    answer = ask("apply")
    world.autoscale("web", 4)
    answer("yes", expect=0)
    assert len(world.instances("web")) == 4
