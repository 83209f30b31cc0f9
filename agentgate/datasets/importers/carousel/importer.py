"""AgentCarousel's fixtures as our config: a suite for each skill."""

from collections.abc import Mapping
from pathlib import Path

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.datasets.importers import providers
from agentgate.datasets.importers.base import LenientReader, Placed, Translation, entries, like, lined
from agentgate.datasets.importers.carousel import discovery
from agentgate.datasets.importers.carousel import schema as theirs
from agentgate.datasets.importers.carousel.checks import Expectations
from agentgate.errors import Place, UsageError
from agentgate.files.text import locate, read_text

# Stands in where fixtures are only validated, and is never called.
_NO_MODEL = "ollama:none"


def translate(
    target: Path, environment: Mapping[str, str], *, model: str | None, mock: bool, will_run: bool
) -> Translation:
    if model and mock:
        raise UsageError("`--model` and `--execution-mode mock` contradict each other", hint="Keep one.")
    translator = _Translator(target, mock)
    generator = _NO_MODEL if mock else translator.generator(model, will_run)
    return translator.translate(generator, environment)


class _Translator:
    def __init__(self, target: Path, mock: bool) -> None:
        self._target = target
        self._mock = mock
        self._reader = LenientReader()
        self._tree = tree = discovery.find_fixtures(target, self._reader)
        self._settings = discovery.read_settings(tree.root, self._reader)
        self._settings_place = Place(str(tree.root / discovery.SETTINGS))
        mocks = tree.root / self._settings.runner.mock_dir
        self._stubs = discovery.answers(mocks, self._reader) if mock else []

    def generator(self, given: str | None, will_run: bool) -> str:
        settings = self._settings.generator
        if given:
            return providers.infer_provider(given)
        if settings.model:
            if settings.endpoint:
                self._reader.ignored("generator.endpoint")
            return providers.infer_provider(settings.model, self._settings_place)
        if not will_run:
            return _NO_MODEL
        raise UsageError(
            "nothing says what should answer these fixtures",
            place=Place(str(self._target)),
            hint="Give `--model M` to test their prompts on a model, or `--execution-mode mock` to test the"
            f" fixtures on their mock answers. A `[generator]` model in {discovery.SETTINGS} also does.",
        )

    def translate(self, model: str, environment: Mapping[str, str]) -> Translation:
        agents: dict[str, Json] = {}
        prompts: dict[str, Path | None] = {}
        rows: dict[str, list[Placed]] = {}
        for path, raw in self._tree.fixtures.items():
            top = Place(str(path), 1)
            fixture = self._reader.read(theirs.Fixture, raw, top, spare=theirs.ABOUT_THE_BUNDLE)
            defaults = self._reader.read(theirs.Defaults, fixture.defaults or {}, top)
            skill = fixture.skill_or_agent
            if skill not in agents:
                prompts[skill], rows[skill] = self._prompt(skill, path), []
                agents[skill] = self._agent(model, prompts[skill])
            for written, place in entries(raw, "cases", top):
                case, answer = self._case(written, place, defaults, prompts[skill])
                rows[skill].append((case, place))
                if answer:
                    agents[skill]["rows"].append(answer)
        config: dict[str, Json] = {
            "version": 1,
            "suites": [{"name": skill, "cases": [], "agent": agent} for skill, agent in agents.items()],
            "judge": self._judge(model, environment, rows),
        }
        if concurrency := self._settings.runner.concurrency:
            config["concurrency"] = min(concurrency, limits.MAX_CONCURRENCY)
        return Translation(self._tree.file, config, rows, self._reader.notes)

    def _agent(self, model: str, prompt: Path | None) -> Json:
        if self._mock:
            return {"type": "mock", "rows": []}
        return {
            "type": "prompt",
            "model": model,
            "system_messages": "replace",
            "prompt": prompt and self._tree.ours(prompt),
            "timeout": self._settings.runner.timeout_secs,
        }

    def _judge(self, generator: str, environment: Mapping[str, str], rows: dict[str, list[Placed]]) -> Json:
        if configured := self._settings.judge.model:
            return providers.infer_provider(configured, self._settings_place)
        if providers.has_key(providers.GEMINI_JUDGE, environment):
            return providers.GEMINI_JUDGE
        checks = (check for suite in rows.values() for case, _ in suite for check in case["checks"])
        if generator == _NO_MODEL or not any(map(_asks_a_judge, checks)):
            return []
        # AgentCarousel's `rules` needs no judge, so a second key must not become the price of running it.
        self._reader.note(
            "{} judges its own answers, since no `[judge]` model or Gemini key is set.", generator
        )
        return generator

    def _prompt(self, skill: str, fixture: Path) -> Path | None:
        for path in (self._tree.root / "fixtures" / skill / "prompt.md", fixture.parent / "prompt.md"):
            if "\0" not in skill and path.is_file() and read_text(path, str(path)).strip():
                return path
        return None

    def _case(
        self, raw: Json, place: Place, defaults: theirs.Defaults, suite_prompt: Path | None
    ) -> tuple[Json, Json]:
        """The case, and its mock answer if it has one."""
        reader, settings = self._reader, self._settings.eval
        case = reader.read(theirs.Case, raw, place, spare=("seed", "severity"))
        at = locate(raw, "evaluator_config", place)
        config = reader.read(theirs.EvaluatorConfig, case.evaluator_config or {}, at)
        evaluator = config.evaluator or defaults.evaluator or settings.default_evaluator
        for key, user in (("golden_path", "golden"), ("process_cmd", "process")):
            if getattr(config, key) and evaluator != user:
                reader.note(f"`{key}` is not used in {{}}, whose evaluator is not `{user}`.", case.id)
        own = config.effectiveness_threshold
        threshold = settings.effectiveness_threshold if own is None else own
        answer = self._answer(case.id)
        checks = Expectations(
            self._tree, reader, self._mock, case.id, raw, place, config, evaluator, threshold
        ).checks(reports_tools="tool_calls" in answer)
        history, said = self._messages(case.input, locate(raw, "input", place))
        prompt = self._prompt(case.id.partition("/")[0], Path(place.file))
        if prompt and not (suite_prompt and prompt.samefile(suite_prompt)) and not _has_system(history):
            history.insert(0, {"role": "system", "content": read_text(prompt, str(prompt))})
        ours = {
            "id": case.id,
            "description": case.description,
            "tags": list(case.tags or defaults.tags),
            "timeout": case.timeout_secs or defaults.timeout_secs,
            "history": history,
            "input": said,
            "checks": lined(checks),
        }
        return like(raw, ours), answer

    def _messages(self, raw: Json, place: Place) -> tuple[list[Json], str]:
        """What comes before the input, and the input."""
        given = self._reader.read(theirs.Input, raw, place)
        if given.env_overrides:
            self._reader.ignored("env_overrides")
        messages = [
            self._reader.read(theirs.Message, item, at) for item, at in entries(raw, "messages", place)
        ]
        spoken = [index for index, message in enumerate(messages) if message.role != "system"]
        if not spoken:
            raise UsageError("this case has only `system` messages", place=place, hint="Add the user's.")
        last = messages.pop(spoken[-1])
        said = last.content if last.role == "user" else f"[{last.role}] {last.content}"
        # Unlike our own `context`, AgentCarousel's is shown to the model.
        if given.context is not None:
            said += f"\n\nContext:\n{canonical.to_json(given.context)}"
        return [{"role": message.role, "content": message.content} for message in messages], said

    def _answer(self, case: str) -> dict[str, Json]:
        """Tool calls come from the mock alone. Copied from the expectation, they would test nothing."""
        for stub in self._stubs:
            if stub.args_match in (None, {}, {"case_id": case}):
                parts = stub.response if isinstance(stub.response, dict) else {}
                text = parts["content"] if isinstance(parts.get("content"), str) else stub.response
                calls = {"tool_calls": parts["tool_calls"]} if "tool_calls" in parts else {}
                return {"id": case, "output": canonical.as_text(text), **calls}
        return {}


def _asks_a_judge(check: Json) -> bool:
    return "judge" in check or any(item["auto_check"] is None for item in check.get("rubric", ()))


def _has_system(history: list[Json]) -> bool:
    return any(message["role"] == "system" for message in history)
