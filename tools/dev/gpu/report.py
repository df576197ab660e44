"""gpu-check's report. Its results are kept beside it as JSON, so that parts that ran at different times make one."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from speed import RUNNERS

# "status" is ok, FAILED, or untimed for a run of PyTorch that gave no rate; "text" explains; "rate" is optional.
Result = dict[str, Any]


def line(title: str, result: Result) -> str:
    return f"{result['status']:8}{title}: {result['text']}".replace("\n", "\n" + " " * 8)


def speed_row(job: str, rates: dict[str, float]) -> str:
    best = max((rate for runner, rate in rates.items() if runner != "dpt"), default=0)
    cells = [f"{rates[runner]:,.0f}" if runner in rates else "" for runner in RUNNERS]
    ratio = f"{rates['dpt'] / best:.2f}x" if best and "dpt" in rates else ""
    return f"| {job} | {' | '.join(cells)} | {ratio} |"


class Report:
    def __init__(self, path: Path, machine: list[str], titles: dict[str, list[str]]) -> None:
        """TITLES are those of each part's checks. Results from another machine or version are dropped."""
        self.path, self.machine, self.titles = path, machine, titles
        self.store = path.with_name(path.name + ".json")
        kept = json.loads(self.store.read_text()) if self.store.exists() else {}
        self.results: dict[str, Result] = kept["results"] if kept.get("machine") == machine else {}

    def forget(self, part: str) -> None:
        for title in self.titles[part]:
            self.results.pop(title, None)

    def add(self, title: str, result: Result) -> None:
        self.results[title] = result
        self.store.write_text(json.dumps({"machine": self.machine, "results": self.results}))
        self.path.write_text("\n".join(["# gpu-check", "", *self.summary(), *self.speeds(), *self.details(), ""]))

    def summary(self) -> list[str]:
        lines = [*(f"- {fact}" for fact in self.machine), "", "| Part | Checks |", "|---|---|"]
        for part, titles in self.titles.items():
            statuses = [self.results[title]["status"] if title in self.results else "not run" for title in titles]
            lines.append(f"| {part} | {', '.join(f'{statuses.count(s)} {s}' for s in dict.fromkeys(statuses))} |")
        return lines

    def speeds(self) -> list[str]:
        rates: dict[str, dict[str, float]] = {}
        for title, result in self.results.items():
            job, _, runner = title.partition(", by ")
            if "rate" in result:
                rates.setdefault(job, {})[runner] = result["rate"]
        head = ["", f"| Samples/s on one GPU | {' | '.join(RUNNERS)} | dpt / best |", "|---" * (len(RUNNERS) + 2) + "|"]
        return head + [speed_row(*item) for item in rates.items()] if rates else []

    def details(self) -> list[str]:
        titles = [title for titles in self.titles.values() for title in titles if title in self.results]
        return ["", "```", *(line(title, self.results[title]) for title in titles), "```"]
