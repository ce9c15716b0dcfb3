"""A Protobuf schema as a registry gives it, compiled or as text, to its descriptor."""

import base64
import binascii
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import google.type
import grpc_tools
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from monitor.sources.schemas.registry import BadSchema
from monitor.sources.source import Unavailable

_OWN_NAME = "registered-schema.proto"
_WELL_KNOWN = "any descriptor duration empty field_mask source_context struct timestamp type api"
_COMPILE_SECONDS = 30


def describe(text: str, referenced: Mapping[str, str]) -> Any:
    """`referenced` are the files that it imports, each after its own imports."""
    files = dict(_built_in())
    for name, each in {**referenced, _OWN_NAME: text}.items():
        if name not in files:
            file = _compiled(each, files.values())
            # Confluent's own file of options is never registered, and no value depends on it.
            imports = [needed for needed in file.dependency if needed != "confluent/meta.proto"]
            file.name, file.dependency[:] = name, imports
            files[name] = file
    # A schema may itself be one of Google's files, which a pool would not take twice.
    needed = {_OWN_NAME}
    for name, file in reversed(files.items()):
        needed.update(file.dependency if name in needed else ())
    pool = DescriptorPool()
    try:
        for name in filter(needed.__contains__, files):
            pool.AddSerializedFile(files[name].SerializeToString())
        return pool.FindFileByName(_OWN_NAME)
    except (TypeError, KeyError) as error:
        raise BadSchema(f"its types do not resolve: {str(error)[:200]!r}") from None


@cache
def _built_in() -> dict[str, FileDescriptorProto]:
    """Google's files, which serializers import without registering them."""
    modules = [f"google.protobuf.{name}_pb2" for name in [*_WELL_KNOWN.split(), "wrappers"]]
    found = pkgutil.iter_modules(google.type.__path__, "google.type.")
    modules += [module.name for module in found if module.name.endswith("_pb2")]
    files = [import_module(module).DESCRIPTOR for module in modules]
    return {file.name: FileDescriptorProto.FromString(file.serialized_pb) for file in files}


def _compiled(text: str, imports: Iterable[FileDescriptorProto]) -> FileDescriptorProto:
    try:
        return FileDescriptorProto.FromString(base64.b64decode(text, validate=True))
    except (binascii.Error, ValueError, DecodeError):
        pass
    try:
        with tempfile.TemporaryDirectory(prefix="monitor-") as folder:
            return _run_protoc(text, imports, Path(folder))
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"a Protobuf schema could not be compiled: {error}") from None


def _run_protoc(
    text: str, imports: Iterable[FileDescriptorProto], folder: Path
) -> FileDescriptorProto:
    """Imports go in compiled, so that no name from the registry becomes a path."""
    (folder / _OWN_NAME).write_text(text, encoding="utf-8")
    (folder / "in").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
    command = [sys.executable, "-m", f"{grpc_tools.__name__}.protoc", "-I.", _OWN_NAME]
    command += ["--descriptor_set_in=in", "--descriptor_set_out=out"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_COMPILE_SECONDS)
    if done.returncode:
        complaint = done.stderr.decode(errors="replace")[:200]
        if _OWN_NAME not in done.stderr.decode(errors="replace"):  # Not the schema's fault.
            raise OSError(f"protoc ended with {done.returncode}: {complaint!r}")
        raise BadSchema(f"protoc refuses it: {complaint!r}")
    return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]
