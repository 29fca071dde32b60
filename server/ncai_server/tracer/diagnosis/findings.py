"""The `Finding` of the protocol."""

from ncai_server.linux.refusals import Refusal

Finding = dict[str, str]


def ok(check: str, message: str) -> Finding:
    return {"check": check, "status": "ok", "message": message}


def warning(check: str, message: str, remedy: str) -> Finding:
    return {"check": check, "status": "warning", "message": message, "remedy": remedy}


def error(check: str, message: str, remedy: str) -> Finding:
    return {"check": check, "status": "error", "message": message, "remedy": remedy}


def refused(refusal: Refusal) -> Finding:
    return error(refusal.check, refusal.cause, refusal.remedy)
