"""cluster.yaml and deploy/aws.yaml, as Ray's launcher and autoscaler use them on a mock of AWS."""

import glob
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.autoscaler.node_launch_exception import NodeLaunchException
from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
from ray.scripts.scripts import start

from raypipe.cluster.data.windowing import WINDOWING_RESOURCE
from tests.cluster.aws import BUCKET, OFFICE, ROOT, TEMPLATE, WHEEL, mock_account, recorded_calls
from tests.cluster.pins import PINS

CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
NODE_TYPES = list(CONFIG["available_node_types"])
each_node_type = pytest.mark.parametrize("node_type", NODE_TYPES)


def test_it_passes_rays_schema():
    validate_config(prepare_config(CONFIG))
    assert WINDOWING_RESOURCE in CONFIG["available_node_types"]["windowing"]["resources"]


@each_node_type
def test_no_node_is_left_to_rays_default_group_or_machine_image(node_type):
    assert {"SecurityGroupIds", "ImageId"} < set(CONFIG["available_node_types"][node_type]["node_config"])


@each_node_type
def test_the_autoscaler_finds_each_nodes_container_image(node_type):
    docker = AutoscalingConfig(CONFIG, skip_content_hash=True).get_docker_config(node_type)
    assert docker["image"].startswith(f"rayproject/ray:{PINS['ray']}-")


def test_ray_start_knows_its_flags():
    known = {flag for parameter in start.params for flag in parameter.opts}
    for command in (CONFIG["head_start_ray_commands"][-1], CONFIG["worker_start_ray_commands"][-1]):
        flags = {word.partition("=")[0] for word in shlex.split(command) if word.startswith("--")}
        assert {"--object-spilling-directory"} < flags <= known


@pytest.mark.parametrize(
    ("addresses", "is_taken"), [(OFFICE, True), ("10.8.0.0/16", True), ("0.0.0.0/0", False), ("0.0.0.0/1", False)]
)
def test_the_stack_takes_only_a_narrow_range_for_ssh(addresses, is_taken):
    parameter = yaml.safe_load(TEMPLATE.read_text())["Parameters"]["SshFrom"]
    assert "Default" not in parameter
    assert bool(re.fullmatch(parameter["AllowedPattern"], addresses)) == is_taken


@pytest.mark.slow
def test_the_stack_passes_cloudformations_schema():
    from cfnlint.api import lint

    assert lint(TEMPLATE.read_text()) == []
    assert lint(TEMPLATE.read_text().replace("GroupDescription", "Descriptions"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("placeholder", "message"), [("sg-FILL-IN", "configured SecurityGroupIds"), ("ami-FILL-IN", "ami-FILL-IN")]
)
def test_a_placeholder_that_is_left_stops_the_launch(tmp_path, monkeypatch, capfd, caplog, placeholder, message):
    monkeypatch.setattr("moto.settings.ENABLE_AMI_VALIDATION", True)
    with mock_account(tmp_path) as account:
        with pytest.raises((AssertionError, click.ClickException, NodeLaunchException)) as error:
            account.ray_up(unfilled=placeholder)
        assert message in "".join([*capfd.readouterr(), caplog.text, str(error.value)])
        assert not list(account.ec2.instances.all())


@pytest.mark.slow
class TestLaunched:
    @pytest.fixture(scope="class")
    @staticmethod
    def launch(tmp_path_factory):
        with mock_account(tmp_path_factory.mktemp("aws")) as account:
            yield SimpleNamespace(account=account, nodes={"head": account.ray_up()})

    @pytest.fixture
    def account(self, launch):
        return launch.account

    @pytest.fixture
    def head(self, launch):
        return launch.nodes["head"]

    @pytest.fixture
    def node(self, launch, head, node_type):
        if node_type not in launch.nodes:
            launch.nodes[node_type] = launch.account.scale_up(head, node_type)
        return launch.nodes[node_type]

    @each_node_type
    def test_from_outside_only_ssh_is_open_and_only_to_the_office(self, account, node):
        from_outside = [
            (rule.get("FromPort"), rule.get("ToPort"), each.get("CidrIp") or each["CidrIpv6"])
            for rule in account.rules(node)
            for each in rule["IpRanges"] + rule["Ipv6Ranges"]
        ]
        assert from_outside == [(22, 22, OFFICE)]

    @each_node_type
    def test_it_and_the_head_reach_each_other_on_every_port(self, account, head, node):
        assert node.instance.vpc_id == head.instance.vpc_id
        for caller, called in [(node, head), (head, node)]:
            every_port = (rule for rule in account.rules(called) if rule["IpProtocol"] == "-1")
            admitted = {pair["GroupId"] for rule in every_port for pair in rule["UserIdGroupPairs"]}
            assert admitted & {group["GroupId"] for group in caller.instance.security_groups}
            leaving = account.rules(caller, "ip_permissions_egress")
            assert [(rule["IpProtocol"], rule["IpRanges"][0]["CidrIp"]) for rule in leaving] == [("-1", "0.0.0.0/0")]

    @each_node_type
    def test_it_may_use_the_bucket_and_no_other(self, account, node):
        for bucket in (BUCKET, f"{BUCKET}-of-others"):
            answers = {account.allows(node, "s3:ListBucket", f"arn:aws:s3:::{bucket}")}
            for action in ("GetObject", "PutObject", "DeleteObject", "AbortMultipartUpload"):
                answers.add(account.allows(node, f"s3:{action}", f"arn:aws:s3:::{bucket}/runs/sales/job.yaml"))
            assert answers == {bucket == BUCKET}

    def test_the_head_may_make_the_autoscalers_calls_and_a_worker_none(self, account, head):
        with recorded_calls() as calls:
            worker = account.scale_up(head, "training")
            account.provider.terminate_nodes([worker.instance.id])
        assert {"ec2:RunInstances", "ec2:TerminateInstances"} < calls
        tags = {f"aws:ResourceTag/{tag['Key']}": tag["Value"] for tag in worker.instance.tags}
        assert [call for call in calls if not account.allows(head, call, context=tags)] == []
        assert [call for call in calls if account.allows(worker, call, context=tags)] == []
        assert account.allows(head, "ec2:CreateTags", context={"ec2:CreateAction": "RunInstances"})
        assert account.allows(head, "iam:PassRole", account.role(worker).arn)
        assert not account.allows(head, "ec2:TerminateInstances")
        assert not account.allows(head, "iam:PassRole", account.role(head).arn)

    @each_node_type
    def test_it_boots_the_image_that_was_filled_in(self, account, node):
        assert node.instance.image_id == account.image_id

    @each_node_type
    def test_its_container_has_the_pinned_ray_and_cuda_if_there_is_a_gpu(self, node, node_type):
        (command,) = (each for each in node.on_host if each.startswith("docker run"))
        variant = "gpu" if "GPU" in CONFIG["available_node_types"][node_type]["resources"] else "cpu"
        assert f" rayproject/ray:{PINS['ray']}-py311-{variant} " in command

    @each_node_type
    def test_every_install_is_held_to_the_constraints(self, node):
        installs = [command.partition("pip install")[2] for command in node.in_container if "pip install" in command]
        resolving = [words.replace("/home/ray", str(node.home)) for words in installs if "--no-deps" not in words]
        assert resolving
        for words in map(shlex.split, resolving):
            assert words[0] == "--constraint"
            assert Path(words[1]).read_text() == (ROOT / "constraints.txt").read_text()
            assert glob.glob(words[2]) == [str(node.home / "raypipe-wheel" / WHEEL)]  # noqa: PTH207
        (command,) = (each for each in node.on_host if each.startswith("docker run"))
        assert ":/home/ray/raypipe-constraints.txt " in command

    @each_node_type
    def test_it_starts_ray_with_the_users_token(self, head, node):
        assert (node.home / ".ray/auth_token").read_text() == "token-of-the-test"
        command = node.in_container[-1]
        assert "RAY_AUTH_MODE=token" in command and "ray start" in command
        if node is not head:
            assert f"RAY_HEAD_IP={head.instance.private_ip_address};" in command
            assert "--address=$RAY_HEAD_IP:6379" in command and "--port=6379" in head.in_container[-1]
