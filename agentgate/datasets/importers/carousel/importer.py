"""Translates AgentCarousel's fixtures into our config, with one suite for each skill."""

from collections.abc import Mapping
from pathlib import Path

from agentgate import canonical, limits
from agentgate.canonical import Json
from agentgate.config.project import LoadOptions
from agentgate.datasets.importers import providers
from agentgate.datasets.importers.base import (
    ImportedProject,
    Importer,
    LenientReader,
    build_located_list,
    copy_lines,
    locate_items,
)
from agentgate.datasets.importers.carousel.checks import CarouselCheckTranslator
from agentgate.datasets.importers.carousel.discovery import (
    SETTINGS_FILE,
    find_fixtures,
    holds_fixtures,
    read_agent_mocks,
    read_settings,
)
from agentgate.datasets.importers.carousel.schema import (
    BUNDLE_KEYS,
    CarouselCase,
    CarouselDefaults,
    CarouselEvaluatorConfig,
    CarouselFixture,
    CarouselInput,
    CarouselMessage,
    CarouselMock,
)
from agentgate.errors import Place, UsageError
from agentgate.files.text import LocatedValue, locate, read_text

# The model for fixtures that are only validated, or are answered from mocks. It is never called.
_PLACEHOLDER_MODEL = "ollama:none"
_EVALUATOR_BY_KEY = {"golden_path": "golden", "process_cmd": "process"}


def _is_fixture(path: Path, document: Json) -> bool:
    if path.is_dir() or path.suffix.lower() == ".toml":
        return True
    if not isinstance(document, dict) or "suites" in document:
        return False
    return "skill_or_agent" in document or "schema_version" in document


def _translate(
    target: Path, _document: Json, environment: Mapping[str, str], options: LoadOptions
) -> ImportedProject:
    if options.model and options.mock:
        raise UsageError("`--model` and `--execution-mode mock` contradict each other", hint="Keep one.")
    return _CarouselTranslator(target, options).translate(environment)


def _find_folder_file(folder: Path) -> Path:
    return find_fixtures(folder, LenientReader()).file


AGENT_CAROUSEL = Importer(
    "AgentCarousel",
    _is_fixture,
    _translate,
    find_folder_file=_find_folder_file,
    is_project_folder=holds_fixtures,
)


class _CarouselTranslator:
    """Translates the fixtures under one path. Each `raw` argument is a part of a file as it was parsed."""

    def __init__(self, target: Path, options: LoadOptions) -> None:
        self._target = target
        self._options = options
        self._reader = LenientReader()
        self._fixture_set = find_fixtures(target, self._reader)
        root = self._fixture_set.root
        self._settings = read_settings(root, self._reader)
        self._settings_place = Place(str(root / SETTINGS_FILE))
        self._mocks: list[CarouselMock] = []
        if options.mock:
            self._mocks = read_agent_mocks(root / self._settings.runner.mock_dir, self._reader)

    def translate(self, environment: Mapping[str, str]) -> ImportedProject:
        generator = self._choose_generator()
        agents: dict[str, Json] = {}
        prompts: dict[str, Path | None] = {}
        rows: dict[str, list[LocatedValue]] = {}
        for path, raw in self._fixture_set.fixtures.items():
            top = Place(str(path), 1)
            fixture = self._reader.read(CarouselFixture, raw, top, harmless=BUNDLE_KEYS)
            defaults = self._reader.read(CarouselDefaults, fixture.defaults or {}, top)
            skill = fixture.skill_or_agent
            if skill not in agents:
                prompts[skill] = self._find_prompt(skill, path)
                agents[skill] = self._build_agent(generator, prompts[skill])
                rows[skill] = []
            for raw_case, place in locate_items(raw, "cases", top):
                case, mock_answer = self._translate_case(raw_case, place, defaults, prompts[skill])
                rows[skill].append((case, place))
                if mock_answer:
                    agents[skill]["rows"].append(mock_answer)
        config: dict[str, Json] = {
            "version": 1,
            "suites": [{"name": skill, "cases": [], "agent": agent} for skill, agent in agents.items()],
            "judge": self._choose_judge(generator, environment, rows),
        }
        if concurrency := self._settings.runner.concurrency:
            config["concurrency"] = min(concurrency, limits.MAX_CONCURRENCY)
        return ImportedProject(
            self._fixture_set.file, config, rows, self._reader.notes, applied_agent_options=True
        )

    def _choose_generator(self) -> str:
        """Return the model that answers the fixtures, which AgentCarousel calls the generator."""
        if self._options.mock:
            return _PLACEHOLDER_MODEL
        if self._options.model:
            return providers.infer_provider(self._options.model)
        configured = self._settings.generator
        if configured.model:
            if configured.endpoint:
                self._reader.note_unused("generator.endpoint")
            return providers.infer_provider(configured.model, self._settings_place)
        if self._options.only_validating:
            return _PLACEHOLDER_MODEL
        raise UsageError(
            "nothing says what should answer these fixtures",
            place=Place(str(self._target)),
            hint="Give `--model M` to test their prompts on a model, or `--execution-mode mock` to test the"
            f" fixtures on their mock answers. A `[generator]` model in {SETTINGS_FILE} also does.",
        )

    def _build_agent(self, generator: str, prompt: Path | None) -> Json:
        if self._options.mock:
            return {"type": "mock", "rows": []}
        return {
            "type": "prompt",
            "model": generator,
            "system_messages": "replace",
            "prompt": self._fixture_set.to_config_path(prompt) if prompt else None,
            "timeout": self._settings.runner.timeout_secs,
        }

    def _choose_judge(
        self, generator: str, environment: Mapping[str, str], rows: dict[str, list[LocatedValue]]
    ) -> Json:
        """Return the config's `judge`: a model, or an empty list for none."""
        if configured := self._settings.judge.model:
            return providers.infer_provider(configured, self._settings_place)
        if providers.has_key(providers.GEMINI_JUDGE, environment):
            return providers.GEMINI_JUDGE
        checks = (check for suite in rows.values() for case, _ in suite for check in case["checks"])
        if generator == _PLACEHOLDER_MODEL or not any(map(_needs_judge, checks)):
            return []
        # AgentCarousel's `rules` evaluator needs no judge, so running it here must not require a second key.
        self._reader.note(
            "{} judges its own answers, since no `[judge]` model or Gemini key is set.", generator
        )
        return generator

    def _find_prompt(self, skill: str, fixture: Path) -> Path | None:
        """Return the skill's `prompt.md`, or else the one beside the fixture. An empty one does not count."""
        if "\0" in skill:
            return None
        for path in (self._fixture_set.root / "fixtures" / skill / "prompt.md", fixture.parent / "prompt.md"):
            if path.is_file() and read_text(path, str(path)).strip():
                return path
        return None

    def _translate_case(
        self, raw: Json, place: Place, defaults: CarouselDefaults, suite_prompt: Path | None
    ) -> tuple[Json, dict[str, Json]]:
        """Return the case, and its mock answer, which is empty if it has none."""
        case = self._reader.read(CarouselCase, raw, place, harmless=("seed", "severity"))
        mock_answer = self._find_mock_answer(case.id)
        check_translator = self._build_check_translator(case, raw, place, defaults)
        checks = check_translator.translate(reports_tools="tool_calls" in mock_answer)
        history, user_input = self._translate_input(case.input, locate(raw, "input", place))
        # A case's id starts with the name of a skill, which may have another prompt than the suite's.
        prompt = self._find_prompt(case.id.partition("/")[0], Path(place.file))
        has_system_message = any(message["role"] == "system" for message in history)
        if prompt and not (suite_prompt and prompt.samefile(suite_prompt)) and not has_system_message:
            history.insert(0, {"role": "system", "content": read_text(prompt, str(prompt))})
        translated = {
            "id": case.id,
            "description": case.description,
            "tags": list(case.tags or defaults.tags),
            "timeout": case.timeout_secs or defaults.timeout_secs,
            "history": history,
            "input": user_input,
            "checks": build_located_list(checks),
        }
        return copy_lines(raw, translated), mock_answer

    def _build_check_translator(
        self, case: CarouselCase, raw: Json, place: Place, defaults: CarouselDefaults
    ) -> CarouselCheckTranslator:
        config_place = locate(raw, "evaluator_config", place)
        config = self._reader.read(CarouselEvaluatorConfig, case.evaluator_config or {}, config_place)
        evaluator = config.evaluator or defaults.evaluator or self._settings.eval.default_evaluator
        for key, used_by in _EVALUATOR_BY_KEY.items():
            if getattr(config, key) and evaluator != used_by:
                self._reader.note(
                    f"`{key}` is not used in {{}}, whose evaluator is not `{used_by}`.", case.id
                )
        threshold = config.effectiveness_threshold
        if threshold is None:
            threshold = self._settings.eval.effectiveness_threshold
        return CarouselCheckTranslator(
            fixture_set=self._fixture_set,
            reader=self._reader,
            uses_mocks=self._options.mock,
            case_id=case.id,
            raw_case=raw,
            place=place,
            config=config,
            evaluator=evaluator,
            effectiveness_threshold=threshold,
        )

    def _translate_input(self, raw: Json, place: Place) -> tuple[list[Json], str]:
        """Return the history and the input, which is the last message that is not a system message."""
        given = self._reader.read(CarouselInput, raw, place)
        if given.env_overrides:
            self._reader.note_unused("env_overrides")
        messages = [
            self._reader.read(CarouselMessage, *item) for item in locate_items(raw, "messages", place)
        ]
        candidates = [index for index, message in enumerate(messages) if message.role != "system"]
        if not candidates:
            raise UsageError("this case has only `system` messages", place=place, hint="Add the user's.")
        last = messages.pop(candidates[-1])
        user_input = last.content
        if last.role != "user":
            user_input = f"[{last.role}] {user_input}"
        # Unlike our own `context`, AgentCarousel's is shown to the model.
        if given.context is not None:
            user_input += f"\n\nContext:\n{canonical.to_json(given.context)}"
        return [{"role": message.role, "content": message.content} for message in messages], user_input

    def _find_mock_answer(self, case_id: str) -> dict[str, Json]:
        """Return the first mock that matches a case as a row for a `mock` agent, or an empty dict."""
        for mock in self._mocks:
            if mock.args_match not in (None, {}, {"case_id": case_id}):
                continue
            answer: dict[str, Json] = {"id": case_id, "output": canonical.as_text(mock.response)}
            if isinstance(mock.response, dict):
                if isinstance(mock.response.get("content"), str):
                    answer["output"] = mock.response["content"]
                # Tool calls come only from the mock. Copied from `expected`, they would test nothing.
                if "tool_calls" in mock.response:
                    answer["tool_calls"] = mock.response["tool_calls"]
            return answer
        return {}


def _needs_judge(check: Json) -> bool:
    return "judge" in check or any(item["auto_check"] is None for item in check.get("rubric", ()))
