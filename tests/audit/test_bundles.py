"""`keygen`, `export` and `verify`, checked against the real minisign."""

import gzip
import hashlib
import io
import json
import random
import shutil
import struct
import tarfile
import warnings
import zipfile

import openpyxl
import pytest

from agentgate.audit.chain import IntegrityError
from agentgate.audit.log import MAX_VOLUME_BYTES, AuditLog
from agentgate.audit.manifest import verify_bundle
from agentgate.audit.minisign import PublicKey, SecretKey
from agentgate.errors import Place
from tests.audit.support import (
    CASES,
    encrypt_key_cheaply,
    entries_of_type,
    make_project_with_contract,
    minisign_accepts,
    parse_log,
    read_zip,
    run_minisign,
)
from tests.project import Project
from tests.report.pages import read_page_text

EXPORT = ("export", "--key", "key", "--out", "bundle.zip")
VERIFY = ("verify", "bundle.zip", "--public-key", "key.pub")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    project = make_project_with_contract(tmp_path_factory.mktemp("exported"))
    project.commit()
    project.baseline()
    project.run(GITHUB_RUN_ID="11")
    assert project.cli("keygen", "--out", "key").code == 0
    result = project.cli(*EXPORT, GITHUB_RUN_ID="22")
    assert (result.code, result.err) == (0, ""), result.text
    return project


@pytest.fixture
def signed(exported, tmp_path):
    return Project(shutil.copytree(exported.folder, tmp_path / "project"))


def read_bundle(project):
    return read_zip((project / "bundle.zip").read_bytes())


def make_zip(pairs):
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(buffer, "w") as archive:
        for name, data in pairs:
            archive.writestr(name, data)
    return buffer.getvalue()


def make_tar(pairs):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, data in pairs:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return buffer.getvalue()


def verification_error(project, data):
    key = PublicKey.read((project / "key.pub").read_text(), Place("key.pub"))
    try:
        verify_bundle(project.write("other", data), key)
    except IntegrityError as damage:
        return damage.message
    return None


def test_a_bundle_holds_the_run_with_its_baseline_inputs_and_log(signed):
    members = read_bundle(signed)
    assert minisign_accepts(signed.folder, members, "key.pub")
    manifest = json.loads(members.pop("MANIFEST.json"))
    del members["MANIFEST.json.minisig"]
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    assert {file["path"]: file["sha256"] for file in manifest["files"]} == digests
    assert (manifest["verdict"], manifest["judged_at_export"]) == ("pass", False)
    for name in ("agentgate.yaml", "cases.jsonl"):
        assert members[f"inputs/{name}"] == (signed / name).read_bytes()
    assert json.loads(members["run.json"]) == signed.stored()
    assert json.loads(members["baseline.json"])["id"] == signed.stored(".agentgate/baseline.json")["id"]
    assert json.loads(members["environment.json"])["ci"] == {"GITHUB_RUN_ID": "11"}
    assert json.loads(members["metrics.json"])["metrics"]["pass^1"]["value"] == 1
    assert manifest["run"] in read_page_text(members["report.html"])
    assert (
        entries_of_type(parse_log(members["audit/audit-000001.jsonl"]), "run")[-1]["run"] == manifest["run"]
    )
    result = signed.cli(*VERIFY)
    assert result.code == 0 and manifest["run"] in result.out and "entries 1 to 5" in result.out


@pytest.mark.parametrize("pack", [make_zip, make_tar])
def test_changing_adding_removing_or_repeating_any_member_fails(signed, pack):
    pairs, chance = list(read_bundle(signed).items()), random.Random(2)
    assert verification_error(signed, pack(pairs[::-1])) is None
    for at, (name, data) in enumerate(pairs):
        others, place = pairs[:at] + pairs[at + 1 :], chance.randrange(len(data))
        flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
        for changed in (flipped, data + b"\n", b""):
            assert "changed" in verification_error(signed, pack([*others, (name, changed)])), name
        assert name in verification_error(signed, pack(others))
        assert "more than once" in verification_error(signed, pack([*pairs, (name, data)]))
    for name in ("notes.txt", "../outside", str(signed / "absolute"), "audit/audit-000002.jsonl", "RUN.JSON"):
        assert verification_error(signed, pack([*pairs, (name, b"")])) == f"`{name}` was added"
    assert not (signed / "../outside").exists() and not (signed / "absolute").exists()


def test_changing_any_byte_of_the_signature_file_fails(signed):
    members = read_bundle(signed)
    key, good = PublicKey.read((signed / "key.pub").read_text(), Place("")), members["MANIFEST.json.minisig"]
    for at in range(len(good)):
        with pytest.raises(IntegrityError):
            key.verify(
                members["MANIFEST.json"], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :], Place("")
            )


def test_files_outside_an_archives_index_and_cut_archives_fail(signed):
    pairs, extra = list(read_bundle(signed).items()), [("run.json", b"{}")]
    whole, tar = make_zip(pairs), make_tar(pairs)
    for data in (
        make_zip(extra) + whole,
        whole + b"more",
        whole[:-30],
        tar + make_tar(extra),
        tar[:-30],
        b"text",
    ):
        assert verification_error(signed, data)


def test_an_archive_that_claims_a_huge_size_is_refused_before_it_is_read(signed):
    large = bytearray(make_zip([("one", b""), ("two", b"")]))
    for entry in (large.find(b"PK\x01\x02"), large.rfind(b"PK\x01\x02")):
        struct.pack_into("<I", large, entry + 24, 3 << 30)
    assert "unpacks to more than" in verification_error(signed, bytes(large))
    header = tarfile.TarInfo("run.json")
    header.size = 5 << 30
    assert "unpacks to more than" in verification_error(signed, gzip.compress(header.tobuf()))
    header.type = tarfile.XHDTYPE
    assert "impossible size" in verification_error(signed, gzip.compress(header.tobuf()))


def test_a_tar_gz_and_an_unpacked_bundle_are_checked_alike(signed):
    assert signed.cli("export", "--key", "key", "--out", "bundle.tar.gz").code == 0
    with tarfile.open(signed / "bundle.tar.gz") as archive:
        archive.extractall(signed / "open", filter="data")
    for name in ("bundle.tar.gz", "open"):
        assert signed.cli("verify", name, "--public-key", "key.pub").code == 0
    (signed / "open/inputs/cases.jsonl").unlink()
    (signed / "open/inputs/cases.jsonl").symlink_to(signed / "cases.jsonl")
    result = signed.cli("verify", "open", "--public-key", "key.pub", "--json")
    assert (result.code, result.json["problem"]) == (1, "`inputs/cases.jsonl` was changed")


def test_the_wrong_key_or_none_never_passes(signed):
    signed.cli("keygen", "--out", "another")
    assert (signed / "another").stat().st_mode & 0o777 == 0o600
    for arguments, code, words in (
        (("verify", "bundle.zip", "--public-key", "another.pub"), 1, "it is signed by the key"),
        (("verify", "bundle.zip", "--public-key", "key"), 2, "it is the secret key"),
        (("verify", "bundle.zip"), 2, "--public-key"),
        (("verify", ".agentgate/audit/audit-000001.jsonl", "--public-key", "key.pub"), 1, "not a bundle"),
        (("export", "--key", "key.pub", "--out", "b.zip"), 2, "it is the public key"),
        (("export", "--key", "key", "--out", "key"), 2, "already used"),
        (("keygen", "--out", "key"), 2, "exists already"),
    ):
        result = signed.cli(*arguments)
        assert result.code == code and words in result.text, result.text
    assert (signed / "key").read_bytes().startswith(b"untrusted comment")


def test_keys_without_a_password_are_interchangeable_with_minisigns(signed):
    assert run_minisign(signed.folder, "-G", "-W", "-s", "theirs", "-p", "theirs.pub").returncode == 0
    for name in ("theirs", "theirs.pub"):
        signed.write(name, b"\xef\xbb\xbf" + (signed / name).read_bytes().replace(b"\n", b"\r\n"))
    assert signed.cli("export", "--key", "theirs", "--out", "bundle.zip").code == 0
    members = read_bundle(signed)
    assert minisign_accepts(signed.folder, members, "theirs.pub")
    assert run_minisign(signed.folder, "-Sm", "MANIFEST.json", "-s", "key").returncode == 0
    members["MANIFEST.json.minisig"] = (signed / "MANIFEST.json.minisig").read_bytes()
    assert verification_error(signed, make_zip(members.items())) is None


def test_keys_with_a_password_are_interchangeable_with_minisigns(signed):
    """minisign opens our key and writes it under a new password, and we open that."""
    assert signed.cli("keygen", "--out", "locked", "--password", AGENTGATE_KEY_PASSWORD="fïrst").code == 0
    changed = run_minisign(signed.folder, "-C", "-s", "locked", typed="fïrst\nsecond\nsecond\n")
    assert changed.returncode == 0, changed.stderr
    export = ("export", "--key", "locked", "--out", "bundle.zip")
    assert "needs a password" in signed.cli(*export).err
    assert signed.cli(*export, AGENTGATE_KEY_PASSWORD="second").code == 0
    assert minisign_accepts(signed.folder, read_bundle(signed), "locked.pub")


def test_a_run_file_is_exported_from_another_folder_and_a_later_verdict_is_marked(signed):
    keys = ("--key", signed / "key", "--out", signed / "bundle.zip")
    baseline = signed / ".agentgate/baseline.json"
    result = signed.cli("export", signed / ".agentgate/latest.json", "--baseline", baseline, *keys, cwd="/")
    assert result.code == 0 and "the verdict was worked out now" in result.err, result.text
    assert "judged at export" in signed.cli(*VERIFY).out


def test_a_wrong_password_is_named(signed):
    signed.write("key", encrypt_key_cheaply(SecretKey.generate(), "right"))
    assert "the password is wrong" in signed.cli(*EXPORT, AGENTGATE_KEY_PASSWORD="wrong").err
    assert signed.cli(*EXPORT, AGENTGATE_KEY_PASSWORD="right").code == 0


def test_files_are_exported_as_they_ran_or_not_at_all(signed):
    ran = (signed / "cases.jsonl").read_bytes()
    signed.rows("cases.jsonl", CASES[:1])
    assert signed.cli(*EXPORT).code == 0 and read_bundle(signed)["inputs/cases.jsonl"] == ran
    shutil.rmtree(signed / ".git")
    (signed / "bundle.zip").unlink()
    result = signed.cli(*EXPORT)
    assert result.code == 2 and "`cases.jsonl` is missing, or has changed" in result.err
    assert not (signed / "bundle.zip").exists()


def test_a_file_that_git_checks_out_with_other_line_ends_is_found_in_the_commit(signed):
    signed.git("config", "core.autocrlf", "true")
    ran = signed.write(
        "cases.jsonl", (signed / "cases.jsonl").read_bytes().replace(b"\n", b"\r\n")
    ).read_bytes()
    signed.run()
    signed.rows("cases.jsonl", CASES[:1])
    assert signed.cli(*EXPORT).code == 0 and read_bundle(signed)["inputs/cases.jsonl"] == ran


def test_verify_reports_a_logged_verdict_that_differs_from_the_signed_one(signed):
    good = signed.stored()
    assert "another verdict" not in signed.cli(*VERIFY).out
    signed.agent("return {'action': 'wipe', 'confidence': 0.9}")
    assert signed.run().code == 1
    source = {"commit": "\nOK: forged"}
    signed.write("edited.json", json.dumps(good | {"id": signed.stored()["id"], "source": source}).encode())
    assert signed.cli(*EXPORT, "edited.json", "--baseline", ".agentgate/baseline.json").code == 0
    said = signed.cli(*VERIFY).out
    assert "pass, judged at export" in said and "recorded another verdict: fail" in said
    assert "\nOK: forged" not in said


def test_a_baseline_that_dropped_is_not_signed_as_a_pass_where_there_is_no_log(signed):
    signed.config([case | {"checks": [{"contains": "ref"}]} for case in CASES], history=False)
    signed.baseline("--out", "first.json")
    signed.agent("return 'no' if text == 'refer' else {'action': text, 'confidence': 0.9}")
    assert signed.cli("baseline", "--baseline", "first.json", "--out", "second.json").code == 1
    assert "records a drop" in signed.cli(*EXPORT, "second.json").err
    assert "(fail)" in signed.cli(*EXPORT, "second.json", "--baseline", "first.json").out


def test_secrets_in_the_files_stay_out_though_the_exporter_does_not_know_them(exported, tmp_path):
    written, known, shaped = "written-in-the-config", "known-to-the-run-only", "sk-" + "a1" * 12
    agent = {"type": "python", "function": "agent:answer", "env": {"SERVICE_TOKEN": written}}
    project = make_project_with_contract(tmp_path / "project", agent=agent)
    config = (project / "agentgate.yaml").read_text()
    project.write("agentgate.yaml", config.replace("cases.jsonl", "[../wide.jsonl, book.xlsx]"))
    row = CASES[0] | {"description": f"é {known} and {shaped}"}
    project.write("../wide.jsonl", json.dumps(row, ensure_ascii=False).encode("utf-16"))
    book = openpyxl.Workbook()
    book.active.append(["id", "input", "description"])
    book.active.append(["refer", "refer", known])
    book.save(project / "book.xlsx")
    assert project.run(MY_API_KEY=known).code == 0

    result = project.cli("export", "--key", exported / "key", "--out", "bundle.zip")
    assert result.code == 0 and result.err.count("holds a secret") == 3, result.text
    members = read_bundle(project)
    everything = b"".join(members.values()).decode() + read_page_text(members["report.html"])
    assert not [secret for secret in (written, known, shaped) if secret in everything]
    assert json.loads(members["inputs/%2E%2E/wide.jsonl"])["description"] == "é [masked] and [masked]"
    copies = [one["copy"] for one in json.loads(members["MANIFEST.json"])["inputs"]]
    assert copies == ["masked", "masked", "withheld"]


def test_a_bundle_reveals_a_rewritten_log_and_a_damaged_log_is_not_signed(signed):
    signed.run()
    assert "to entry 7" in signed.cli(*VERIFY, "--audit", ".").out
    shutil.rmtree(signed / ".agentgate/audit")
    for _ in range(2):
        signed.run()
    assert signed.cli("verify").code == 0
    result = signed.cli(*VERIFY, "--audit", ".")
    assert result.code == 1 and "entry 5 or an earlier one was replaced" in result.out
    volume = signed / ".agentgate/audit/audit-000001.jsonl"
    volume.write_bytes(volume.read_bytes().replace(b"0.9", b"0.8"))
    refused = signed.cli(*EXPORT)
    assert refused.code == 1 and "was edited" in refused.err


def test_a_closed_volume_that_lost_its_last_run_is_neither_signed_nor_passed(signed):
    first, log = signed / ".agentgate/audit/audit-000001.jsonl", AuditLog(signed / ".agentgate/audit")
    before, run = first.read_bytes(), signed.stored()["id"]
    log.append([{"type": "filler", "text": "x" * MAX_VOLUME_BYTES}])
    signed.run()
    assert signed.cli(*EXPORT, run).code == signed.cli("verify", first).code == 0
    first.write_bytes(before)
    for result in (signed.cli(*EXPORT, run), signed.cli("verify", first)):
        assert result.code == 1 and "entry 6 was removed" in result.text
    assert "cut off its end would not show" in signed.cli("verify", signed.write("alone.jsonl", before)).err


def test_a_log_that_was_damaged_after_the_export_fails_when_verified_with_the_bundle(signed):
    AuditLog(signed / ".agentgate/audit").append([{"type": "filler"}])
    first = signed / ".agentgate/audit/audit-000001.jsonl"
    whole = first.read_bytes()
    first.write_bytes(whole.replace(b"filler", b"edited"))
    signed.run()
    first.write_bytes(whole)
    result = signed.cli(*VERIFY, "--audit", ".")
    assert result.code == 1 and "found damaged earlier" in result.out


@pytest.mark.parametrize("name", ["history.sqlite", "audit/audit-000001.jsonl"])
def test_a_bundle_is_not_written_over_what_it_is_made_from(signed, name):
    assert "already used" in signed.cli("export", "--key", "key", "--out", f".agentgate/{name}").err


def test_verify_says_what_the_signed_verdict_does_not_cover(signed):
    assert "some of" not in signed.cli(*VERIFY).out and "not a live" not in signed.cli(*VERIFY).out
    signed.rows("answers.jsonl", [{"id": "refund", "output": "refund"}, {"id": "refer", "output": "no"}])
    signed.config(
        [case | {"expected": case["input"]} for case in CASES],
        agent={"type": "recorded", "file": "answers.jsonl"},
    )
    shutil.rmtree(signed / ".agentgate")
    assert signed.run("--case", "refund").code == signed.cli(*EXPORT).code == 0
    said = signed.cli(*VERIFY).out
    assert ": pass" in said and "Only some of the config's cases" in said
    assert "`recorded`, and not a live one" in said and "It holds no audit log" in said
