"""All client sessions, by cookie token, and their periodic maintenance."""

import time
from threading import Lock

from icdt.editing.client_session import AppContext, ClientSession

MAINTENANCE_INTERVAL_SECONDS = 1.0
SESSION_TIMEOUT_SECONDS = 3600  # since the last request
IDLE_TIMEOUT_SECONDS = 30
MAX_RESIDENT_SESSIONS = 4  # Older idle sessions release their full-size pixels.


class SessionRegistry:
    def __init__(self, context: AppContext) -> None:
        self.context = context
        self._sessions: dict[str, ClientSession] = {}
        self._lock = Lock()

    def __getitem__(self, token: str) -> ClientSession:
        with self._lock:
            if token not in self._sessions:
                self._sessions[token] = ClientSession(token, self.context)
            session = self._sessions[token]
            session.last_seen_time = time.monotonic()
            return session

    def close_session(self, token: str) -> None:
        """Its autosaves stay on disk."""
        with self._lock:
            session = self._sessions.pop(token, None)
        if session:
            session.write_autosaves()
            session.close()

    def run_maintenance(self) -> None:
        with self._lock:
            sessions = sorted(self._sessions.items(), key=lambda entry: -entry[1].last_command_time)
        for rank, (token, session) in enumerate(sessions):
            is_autosaved, now = session.write_autosaves(), time.monotonic()
            if any(tab.is_busy for tab in session.tabs.values()):
                continue
            is_idle = now - session.last_command_time > IDLE_TIMEOUT_SECONDS
            if is_autosaved and now - session.last_seen_time > SESSION_TIMEOUT_SECONDS:
                self.close_session(token)
            elif rank >= MAX_RESIDENT_SESSIONS and is_idle:
                for tab in session.tabs.values():
                    tab.release_memory()

    def has_unsaved_changes(self) -> bool:
        """Whether there is unsaved mural work, and all of it is autosaved."""
        with self._lock:
            sessions = list(self._sessions.values())
        has_lost_work = any(session.get_unwritten_names() for session in sessions)
        return not has_lost_work and any(session.has_unsaved_changes() for session in sessions)
