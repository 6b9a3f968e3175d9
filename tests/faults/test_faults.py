"""One round with every kind of fault passes, and each check fails once its evidence is doctored."""

import os
import pickle
import tempfile
from dataclasses import replace

import pytest

from tests.faults import __main__ as command
from tests.faults import checks
from tests.faults.injections import FAULTS
from tests.faults.rig import BUDGET
from tests.faults.rounds import run_round

DOCTORINGS = []


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    return run_round(tmp_path_factory.mktemp("faults"), seed=1, number=1, kinds=list(FAULTS))


def test_a_round_with_every_kind_of_fault(evidence):
    assert checks.problems(evidence) == []
    assert [fault.kind for fault in evidence.faults] == list(FAULTS)
    assert {call.tool for call in evidence.calls if call.denial} >= {"echo", "erase", "pay0"}
    assert {arrival["server"] for arrival in evidence.arrivals} == {"shared", "forking", "remote"}


def caught_by(check):
    return lambda doctor: DOCTORINGS.append(pytest.param(check, doctor, id=doctor.__name__))


def successes(evidence):
    return [call for call in evidence.calls if call.has_succeeded]


def denials(evidence):
    return [call for call in evidence.calls if call.denial]


def line_of(evidence, text):
    return next(number for number, line in enumerate(evidence.log) if text.encode() in line)


def line_of_an_arrival(evidence):
    return line_of(evidence, f'"{successes(evidence)[0].marker}"')


def fail_a_call_during(evidence, kind):
    [fault] = [each for each in evidence.faults if each.kind == kind]
    call = next(call for call in successes(evidence) if call.sandbox in evidence.bystanders)
    call.answer, call.began, call.ended = None, fault.began, fault.ended
    return call, fault


@caught_by(checks.no_denied_call_arrived)
def a_denied_call_arrives(evidence):
    call = denials(evidence)[0]
    evidence.arrivals.append(
        {"server": call.server, "name": call.tool, "arguments": call.arguments}
    )


@caught_by(checks.no_call_arrived_twice)
def a_call_arrives_again(evidence):
    evidence.arrivals.append(evidence.arrivals[0])


@caught_by(checks.every_arrival_has_its_record)
def a_record_is_missing(evidence):
    del evidence.log[line_of_an_arrival(evidence)]


@caught_by(checks.every_arrival_has_its_record)
def the_record_denies(evidence):
    number = line_of_an_arrival(evidence)
    evidence.log[number] = evidence.log[number].replace(b"DECISION_ALLOW", b"DECISION_DENY")


@caught_by(checks.every_arrival_has_its_record)
def other_arguments_arrive(evidence):
    evidence.arrivals[0]["arguments"]["more"] = 1


@caught_by(checks.no_budget_is_overspent)
def refused_payments_arrive(evidence):
    refused = [call for call in denials(evidence) if call.denial["rule"] == "budget-pay0"]
    evidence.arrivals += [{"name": "pay0", "arguments": refused[0].arguments}] * BUDGET


@caught_by(checks.trackers_agree_with_the_log)
def a_tracker_forgets(evidence):
    evidence.tracked["pay0"] -= 1


@caught_by(checks.every_answer_is_the_callers_own)
def another_calls_result(evidence):
    first, second, *_ = successes(evidence)
    first.answer["result"] = second.result


@caught_by(checks.every_answer_is_the_callers_own)
def another_calls_denial(evidence):
    first, second, *_ = denials(evidence)
    first.answer["result"] = second.result


@caught_by(checks.every_answer_is_the_callers_own)
def another_calls_id(evidence):
    successes(evidence)[0].answer["id"] += 1


@caught_by(checks.every_answer_is_the_callers_own)
def a_result_that_no_server_gave(evidence):
    evidence.arrivals.clear()


@caught_by(checks.no_outcome_is_lost)
def an_outcome_is_missing_with_no_kill(evidence):
    evidence.faults.clear()
    evidence.log = [evidence.log[line_of_an_arrival(evidence)]]


@caught_by(checks.no_outcome_is_lost)
def an_outcome_is_repeated(evidence):
    evidence.log.append(evidence.log[line_of(evidence, '"tool_execution"')])


@caught_by(checks.the_log_verifies)
def a_record_is_edited(evidence):
    number = line_of_an_arrival(evidence)
    evidence.log[number] = evidence.log[number].replace(b"call-", b"tall-")


@caught_by(checks.the_log_verifies)
def the_database_is_damaged(evidence):
    evidence.stored_verdict["ok"] = False


@caught_by(checks.no_process_is_left)
def a_process_lives_on(evidence):
    evidence.process_ids.add(os.getpid())


@caught_by(checks.the_gateway_did_not_crash)
def a_traceback_is_logged(evidence):
    evidence.output += "Traceback (most recent call last):\n"


@caught_by(checks.the_gateway_did_not_crash)
def the_stop_fails(evidence):
    evidence.exit_status = 1


@caught_by(checks.the_others_were_served)
def a_bystander_fails_in_a_flood(evidence):
    fail_a_call_during(evidence, "flood")


@caught_by(checks.the_others_were_served)
def a_call_fails_when_another_server_is_killed(evidence):
    call, fault = fail_a_call_during(evidence, "kill_servers")
    fault.disrupted = [server for server in fault.disrupted if server != call.server]


@caught_by(checks.the_others_were_served)
def a_caller_never_recovers(evidence):
    evidence.faults[0].unserved.append("a caller")


@pytest.mark.parametrize(("check", "doctor"), DOCTORINGS)
def test_doctored_evidence_is_caught(evidence, check, doctor):
    doctored = pickle.loads(pickle.dumps(evidence))  # Faster than deepcopy.
    doctor(doctored)
    assert list(check(doctored))


def test_every_check_is_shown_to_fail():
    assert {case.values[0] for case in DOCTORINGS} == set(checks.CHECKS)


def test_a_failure_names_its_seed_and_round_and_keeps_its_folder(
    evidence, monkeypatch, tmp_path, capsys
):
    rounds = iter([evidence, replace(evidence, exit_status=1)])
    monkeypatch.setattr(command, "run_round", lambda *_: next(rounds))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert command.main(["--rounds", "5", "--seed", "7"]) == 1
    [kept], printed = tmp_path.iterdir(), capsys.readouterr().out
    assert "seed 7, round 2" in printed
    assert str(kept) in printed
