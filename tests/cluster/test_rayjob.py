"""deploy/rayjob.yaml: its fields, what Ray makes of it, and the job that it runs."""

import json
import shlex
from pathlib import Path, PurePosixPath

import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.kuberay.utils import parse_quantity
from ray.scripts.scripts import start

from raypipe import Job
from raypipe.cli import app
from raypipe.cluster.data.windowing import WINDOWING_RESOURCE
from raypipe.cluster.sizing import Node, size_joined
from tests.cluster.kuberay import check_built_in, mistakes_in
from tests.cluster.pins import PINS
from tests.helpers import sales_frame, write_files

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "deploy/rayjob.yaml").read_text()
CONFIG_MAP, RAY_JOB = yaml.safe_load_all(TEXT)
CLUSTER = RAY_JOB["spec"]["rayClusterSpec"]
GROUPS = {"head": CLUSTER["headGroupSpec"]} | {group["groupName"]: group for group in CLUSTER["workerGroupSpecs"]}
each_group = pytest.mark.parametrize("group", GROUPS.values(), ids=GROUPS)


def container(group):
    return group["template"]["spec"]["containers"][0]


def volume_at(group, path):
    (mount,) = (each for each in container(group)["volumeMounts"] if Path(path).is_relative_to(each["mountPath"]))
    return next(volume for volume in group["template"]["spec"]["volumes"] if volume["name"] == mount["name"])


@pytest.fixture
def job_file(tmp_path):
    """The file that the entry point finds on the head."""
    program, verb, path = shlex.split(RAY_JOB["spec"]["entrypoint"])
    assert (program, verb) == ("raypipe", "train")
    assert volume_at(GROUPS["head"], path)["configMap"]["name"] == CONFIG_MAP["metadata"]["name"]
    file = tmp_path / PurePosixPath(path).name
    file.write_text(CONFIG_MAP["data"][file.name])
    return file


def test_its_fields_are_kuberays_and_kubernetes():
    assert mistakes_in(RAY_JOB) == []
    check_built_in(CONFIG_MAP)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("backoffLimit", "retries"),
        ("minReplicas", "minWorkers"),
        ("mode: token", "mode: password"),
        ('num-cpus: "0"', "num-cpus: 0"),
        ("fsGroup:", "fileGroup:"),
        ("medium: Memory", "media: Memory"),
    ],
)
def test_an_unknown_field_or_a_wrong_value_would_be_found(right, wrong):
    _, ray_job = yaml.safe_load_all(TEXT.replace(right, wrong))
    assert mistakes_in(ray_job)


def test_ray_is_the_pinned_one_and_asks_for_a_token():
    assert CLUSTER["rayVersion"] == PINS["ray"]
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert len({container(group)["image"] for group in GROUPS.values()}) == 1


@each_group
def test_ray_start_takes_its_parameters(group):
    """KubeRay writes them into a shell command, where "true" stands for a flag."""
    flags = (f"--{key}" if value == "true" else f"--{key}={value}" for key, value in group["rayStartParams"].items())
    parsed = start.make_context("start", shlex.split(" ".join(flags))).params
    assert json.loads(parsed["resources"]) == ({WINDOWING_RESOURCE: 4} if group is GROUPS["windowing"] else {})
    assert volume_at(group, parsed["object_spilling_directory"])["emptyDir"] == {}


@each_group
def test_the_object_store_is_in_shared_memory_and_leaves_the_pod_room(group):
    assert volume_at(group, "/dev/shm")["emptyDir"] == {"medium": "Memory"}
    limit = parse_quantity(container(group)["resources"]["limits"]["memory"])
    assert int(group["rayStartParams"]["object-store-memory"]) < limit / 3


@each_group
def test_the_data_and_the_run_are_on_a_claim_that_outlives_the_cluster(group, job_file):
    job = Job.load(job_file)
    for path in (job.storage, job.data.path):
        assert volume_at(group, path) == volume_at(GROUPS["head"], path)
        assert "persistentVolumeClaim" in volume_at(group, path)


def test_rays_autoscaler_can_add_the_pods_that_the_job_asks_for(job_file):
    assert CLUSTER["enableInTreeAutoscaling"]
    ray_cluster = {"metadata": {"name": "sales", "namespace": "default"}, "spec": CLUSTER}
    types = _derive_autoscaling_config_from_ray_cr(ray_cluster)["available_node_types"]

    def pods(count):
        resources = (each["resources"] for each in types.values() for _ in range(each[count]))
        return [Node(each["CPU"], each.get("GPU", 0)) for each in resources]

    sizing = size_joined(Job.load(job_file), pods("min_workers"), can_grow=True)
    assert sizing.use_gpu and types["headgroup"]["resources"]["CPU"] == 0
    assert (sizing.capacity(pods("min_workers")), sizing.capacity(pods("max_workers"))) == (0, sizing.max_workers)
    windowing = types["windowing"]
    assert windowing["min_workers"] > 0  # raypipe uses such nodes only if it sees one
    assert windowing["max_workers"] * windowing["resources"][WINDOWING_RESOURCE] >= sizing.max_workers


@pytest.mark.slow
def test_a_retry_resumes_the_run(job_file, tmp_path, monkeypatch, capfd):
    assert RAY_JOB["spec"]["backoffLimit"] > 0
    job_file.write_text(job_file.read_text().replace("/shared", str(tmp_path / "shared")))
    frame = sales_frame(lengths=(80,) * 4).rename(columns={"shop": "store", "item": "product"})
    write_files(frame, tmp_path / "shared/sales")
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for steps in (2, 3):
        (tmp_path / f"head-{steps}").mkdir()
        monkeypatch.chdir(tmp_path / f"head-{steps}")
        here = ["scale.workers=0", "scale.use_gpu=false", "train.batch_size=16", f"train.max_steps={steps}"]
        assert not app(["train", str(job_file), *here], standalone_mode=False)
    assert "Resuming after step 2" in capfd.readouterr().err
