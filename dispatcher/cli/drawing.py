"""The API's answers as people read them."""

import json
from collections.abc import Callable, Sequence

from dispatcher.cli.client import Json
from dispatcher.cli.output import Styled, print_block, print_record, print_table, say

_STYLES = {
    **dict.fromkeys(("active", "accepted", "delivered", "success"), "green"),
    **dict.fromkeys(("paused", "pending", "held", "waiting", "unread"), "yellow"),
    **dict.fromkeys(("disabled", "rejected", "failed", "failure", "refused", "expired"), "red"),
}


def endpoints(page: Json) -> None:
    def row(each: Json) -> Sequence[object]:
        status = _status(each["status"], each["disabledReason"])
        last = each["lastResult"] and _answer(each["lastResult"])
        return each["id"], each["workspaceId"], status, each["pending"], last, each["url"]

    _list(page, "endpoints", ("id", "workspace", "status", "pending", "last result", "url"), row)


def endpoint(shown: Json) -> None:
    last, replay, rate = shown["lastResult"], shown["replay"], shown["ratePerMinute"]
    held = f", of which {shown['held']} held" if shown["held"] else ""
    fields = {
        "Endpoint": shown["id"],
        "Workspace": shown["workspaceId"],
        "URL": shown["url"],
        "Description": shown["description"] or None,
        "Status": _status(shown["status"], shown["disabledReason"]),
        "Events": ", ".join(shown["events"]) or "all",
        "Filter": json.dumps(shown["filter"], ensure_ascii=False) if shown["filter"] else None,
        "Headers": ", ".join(shown["headerNames"]) or None,
        "Ordered": "yes" if shown["ordered"] else None,
        "Rate": rate and f"{rate} a minute",
        "Concurrency": shown["concurrency"],
        "Profile": shown["profile"],
        "External id": shown["externalId"],
        "API key id": shown["apiKeyId"],
        "Created": shown["createdAt"],
        "Pending": f"{shown['pending']}{held}",
        "Last result": last and f"{_answer(last)}, at {last['at']}",
        "Failures in a row": shown["consecutiveFailures"] or None,
        "Replay": replay and replay_progress(replay),
        "Old secret signs until": shown["oldSecretExpiresAt"],
        "Public key": shown["publicKey"],
    }
    print_record(fields.items())
    if "secret" in shown:
        secret(shown)
    for warning in shown.get("warnings", ()):
        say(f"warning: {warning}", err=True, colour="yellow")


def secret(saved: Json) -> None:
    """Outside any table, so that no terminal is too narrow to copy it from."""
    print_block("Secret, shown this once:", saved["secret"])


def replay_progress(replay: Json) -> str:
    dropped = f"{replay['dropped']} dropped, " if replay["dropped"] else ""
    left = "left" if replay["status"] == "cancelled" else "still to send"
    counts = f"{replay['queued']} queued, {dropped}{replay['remaining']} {left}"
    return f"{replay['status']}: {counts}"


def deliveries(page: Json) -> None:
    are_mixed = len({each["webhookId"] for each in page["items"]}) > 1

    def row(each: Json) -> Sequence[object]:
        result = "; ".join(filter(None, (_answer(each), each["waitingFor"]))) or None
        if each["status"] == "delivered" and each["error"]:
            result = f"a later resend failed: {result}"
        where = [each["webhookId"]] if are_mixed else []
        about = each["id"], _second(each["createdAt"]), *where, each["event"]
        return *about, _status(each["status"]), each["attempts"], result

    where = ["endpoint"] if are_mixed else []
    headings = ("id", "created (UTC)", *where, "event", "status", "attempts", "result")
    _list(page, "deliveries", headings, row)


def delivery(shown: Json) -> None:
    fields = {
        "Delivery": shown["id"],
        "Endpoint": shown["webhookId"],
        "Event": f"{shown['event']} {shown['eventId']}",
        "Status": _status(shown["status"], shown["waitingFor"]),
        "Error": shown["error"],
        "Created": shown["createdAt"],
        "Delivered": shown["deliveredAt"],
        "Next attempt": shown["nextAttemptAt"],
        "Resend": "waiting for its turn" if shown["resendPending"] else None,
    }
    print_record(fields.items())
    if attempts := shown["attemptLog"]:
        say()
        headings = ("attempt", "time (UTC)", "kind", "took", "result", "response")
        print_table(headings, map(_attempt_row, attempts))
    print_block("Body", shown["body"])


def events(page: Json) -> None:
    def row(each: Json) -> Sequence[object]:
        status = _status(each["status"], each["reason"])
        about = each["workspaceId"], each["type"], each["eventId"]
        return each["id"], _second(each["createdAt"]), *about, status

    headings = ("id", "created (UTC)", "workspace", "type", "event id", "status")
    _list(page | {"items": page["unread"] + page["items"]}, "events", headings, row)
    if page["intakeBehind"]:
        say("The daemon has not read the whole outbox yet: see `dispatcher status`.", err=True)


def event(shown: Json) -> None:
    fields = {
        "Event": shown["id"],
        "Event id": shown["eventId"],
        "Workspace": shown["workspaceId"],
        "Type": shown["type"],
        "Status": _status(shown["status"], shown["reason"]),
        "Occurred": shown["occurredAt"],
        "Created": shown["createdAt"],
        "Not before": shown["deliverAt"],
        "Meta": shown["meta"],
    }
    print_record(fields.items())
    for each in shown["endpoints"]:
        say()
        outcome = {
            "Endpoint": f"{each['webhookId']} {each['url']}",
            "Outcome": _status(each["outcome"]),
            "Why": each["reason"],
            "Delivery": each["deliveryId"],
        }
        print_record(outcome.items())
    if shown["data"]:
        print_block("Data", shown["data"])


def workspace(shown: Json) -> None:
    fields = {
        "Workspace": shown["id"],
        "Endpoints": f"{shown['endpoints']} of {shown['endpointLimit']}",
        "Deliveries a minute": shown["deliveriesPerMinute"] or "no limit",
        "Erased": shown["erasedAt"],
    }
    print_record(fields.items())


def _list(
    page: Json, noun: str, headings: Sequence[str], row: Callable[[Json], Sequence[object]]
) -> None:
    if page["items"]:
        print_table(headings, map(row, page["items"]))
    else:
        say(f"No {noun} found.")
    if page["more"]:
        say(f"There may be older {noun}: raise --limit to see them.", err=True)


def _attempt_row(attempt: Json) -> Sequence[object]:
    result = Styled(_answer(attempt), _STYLES[attempt["result"]])
    about = attempt["attempt"], _second(attempt["createdAt"]), attempt["kind"]
    return *about, f"{attempt['durationMs']} ms", result, attempt["responseExcerpt"] or None


def _status(status: str, reason: str | None = None) -> Styled:
    words = status.replace("_", " ")
    return Styled(f"{words}: {reason}" if reason else words, _STYLES.get(status, ""))


def _answer(result: Json) -> str:
    return str(result["responseCode"] or result["error"] or "")


def _second(time: str) -> str:
    return time[:19].replace("T", " ")
