"""lit runs every test: FileCheck scripts (.test), C programs (.c) and Python scripts (.py), each by its RUN lines."""

import importlib.util
import os
import shutil
import subprocess
import sys

import lit.formats

config = globals()["config"]
params = globals()["lit_config"].params
build, here = params["build"], os.path.dirname(__file__)

config.name = "dpt"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".test", ".c", ".py"]
config.excludes = ["lit.cfg.py", "Inputs", "support"]
config.test_source_root = here
config.test_exec_root = os.path.join(build, "test/output")
config.environment["PATH"] = os.pathsep.join([f"{build}/bin", f"{params['llvm']}/bin", os.environ["PATH"]])
config.environment["PYTHONPATH"] = os.path.join(here, "support")
config.substitutions += [
    # Splits the test into its own folder, goes there, and makes Caffe2 nets of the parts that are named NAME.net.
    ("%nets", f"rm -rf %t && split-file %s %t && cd %t && %python {here}/support/netdefs.py *.net"),
    ("%each_refused", f"{here}/support/each-refused %s"),
    ("%python", f"{sys.executable} -B"),
    ("%build", build),
    ("%root", os.path.dirname(here)),
    # A refusal is exit 1, and bad usage exit 2; FileCheck's `not` would take either.
    ("%refused", f"{here}/support/exits 1"),
    ("%misused", f"{here}/support/exits 2"),
]

# A program that was built without ASan, such as Python, cannot load a library that was built with it.
if params.get("sanitize"):
    config.available_features.add("sanitize")
    # GCC 12's leak check guesses the bounds of a dlopen'd module's thread-local data, and crashes when it guesses wrong.
    config.environment["ASAN_OPTIONS"] = "intercept_tls_get_addr=0"
if os.path.exists(f"{build}/double/bin/dpt-run"):
    config.available_features.add("cuda-double")
if os.path.exists(f"{build}/double/real-cudnn"):
    config.available_features.add("real-cudnn")
if importlib.util.find_spec("tokenizers"):
    config.available_features.add("tokenizers")
if shutil.which("cuobjdump") and shutil.which("nvdisasm"):
    config.available_features.add("cuobjdump")
if shutil.which("chromium"):
    config.available_features.add("chromium")
if shutil.which("redis-server") or shutil.which("redis-check-rdb"):
    config.available_features.add("redis")
# Making network and mount namespaces takes root, and more rights than most containers give it.
trial = "unshare --net --mount sh -ec 'mount -t tmpfs none /run; ip link add type bridge; ip link add type veth'"
if subprocess.run(trial, shell=True, capture_output=True, check=False).returncode == 0:
    config.available_features.add("namespaces")
