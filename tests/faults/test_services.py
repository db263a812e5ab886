"""A store, a keeper of secrets or the metadata service that misbehaves. Nodes run side by side."""

import re

import pytest
from fake_aws.instance import ROLE

from faults.faulty import FOR_EVER
from faults.services import ERRANDS, METADATA, Store
from faults.traced import traced

#: Each fault that never ends: its code in a store, and the words in which any service's is named.
LASTING = {
    "drips": ("fetch-timeout", "timed out"),
    "hangs": ("fetch-timeout", "timed out"),
    "truncates": ("fetch-cut-short", "cut short|closed"),
    "answers_500": ("fetch-server-error", "500"),
    "redirects": ("fetch-redirected", "redirect|307"),
    "never_stops": ("fetch-too-large", "more than|too large|timed out"),
}
#: The largest thing that the store may hold, and what the sockets hold besides.
MOST_BYTES = (64 + 16) << 20


@pytest.fixture
def store(tmp_path, guest_root, agent, project, aws, instance):
    with Store(tmp_path, guest_root, agent, project, aws, instance) as store:
        yield store


def each(trips, check):
    """Checks every trip, and fails with all that is wrong."""
    failures = []
    for (name, fault), trip in trips.items():
        try:
            check(trip, fault)
        except AssertionError as error:
            failures.append(f"{name}, {fault}: {error}")
    assert not failures, "\n".join(failures)


def arrives(trip, _):
    status, output = trip.finish()
    assert status == 0 and trip.server.requests > 0, output
    assert trip.brought == trip.content


def fails(trip, fault):
    status, output = trip.finish()
    assert (status, trip.node.gate_is_open, trip.brought) == (1, False, None), output
    console = trip.node.read("/dev/console")
    [(code, detail)] = re.findall(r"result=failed .* code=(\S+) detail=(.*)", console)
    of_a_store, words = LASTING[fault]
    expected = trip.errand.code or of_a_store
    assert code == expected and re.search(words, detail), f"{code}: {detail}"
    assert ("metadata" in detail) == (trip.errand.faulty == METADATA), detail
    assert "X-Amz-" not in output + console and ROLE.token not in output + console
    assert trip.server.most_sent < MOST_BYTES
    assert trip.server.was_followed <= (trip.errand.faulty == "https"), "it took its token along"
    leftovers = "find /usr/bin /srv -name '*.pulled' -o -name '*.nodeprep-draft'"
    assert trip.node.sh(leftovers).stdout == ""


def test_a_fault_that_passes_is_ridden_out(store):
    faults = ("slow", "truncates", "answers_500")
    trips = {(name, fault): store.send(name, fault, 1) for name in ERRANDS for fault in faults}
    for trip in trips.values():
        trip.start()
    each(trips, arrives)


@pytest.mark.slow
def test_a_fault_that_lasts_is_named_in_time_and_the_next_run_finishes(store):
    trips = {(name, it): store.send(name, it, FOR_EVER) for name in ERRANDS for it in LASTING}
    for (_, fault), trip in trips.items():
        # A file may take eight minutes.
        is_long = (trip.errand.wanted, fault) == ("file", "drips")
        trip.start(traced(trip.node, "--haste", 5) if is_long else "")
    each(trips, fails)
    for trip in trips.values():
        trip.server.times = 0
        trip.start()
    each(trips, arrives)


@pytest.mark.slow
def test_a_clock_at_1970_is_named_when_it_makes_a_certificate_too_new(store):
    trip = store.send("manifest from HTTPS", "whole", 0)
    trip.start(traced(trip.node, "--date", 0, "--haste", 5))
    status, output = trip.finish()
    assert (status, trip.node.gate_is_open) == (1, False), output
    assert "clock" in trip.node.read("/dev/console")
