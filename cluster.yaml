# For Ray's cluster launcher on AWS: `ray up cluster.yaml`. Read docs/clusters.md first.
# It passes Ray's schema, but has not been launched on a cloud.
cluster_name: raypipe
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Nodes reach each other, and from outside only SSH is open. `ray dashboard` tunnels through it.
  security_group:
    GroupName: raypipe
    IpPermissions:
      - IpProtocol: tcp
        FromPort: 22
        ToPort: 22
        IpRanges:
          - CidrIp: 203.0.113.0/24  # a range for documentation: put your own network here

auth:
  ssh_user: ubuntu

docker:
  container_name: ray
  head_image: rayproject/ray:2.61.0-py311-cpu
  worker_image: rayproject/ray:2.61.0-py311-cpu
  pull_before_run: true
  run_options:
    - --ulimit nofile=65536:65536
    - --volume /mnt/spill:/spill

head_node_type: head
available_node_types:
  # The driver runs here and owns the blocks, so this is never a spot machine and takes no tasks.
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: &profile {Name: raypipe}  # yours: it must reach the buckets, and on the head start nodes
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true}

  # These prepare, hold and predict. Each rank's windowing takes one `windowing`, so their number follows the ranks.
  windowing:
    min_workers: 1
    max_workers: 8
    resources: {CPU: 8, windowing: 4}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

  # One CPU for the one GPU, which its trainer takes.
  training:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 1, GPU: 1}
    docker:
      worker_image: rayproject/ray:2.61.0-py311-gpu
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: *profile
      BlockDeviceMappings: *disk

file_mounts:
  ~/raypipe-wheel: dist  # from `python -m build --wheel`
  ~/.ray/auth_token: ~/.ray/auth_token  # from `ray get-auth-token --generate`

initialization_commands:
  - sudo install -d -o 1000 /mnt/spill

setup_commands:
  - pip install ~/raypipe-wheel/raypipe-*.whl

head_start_ray_commands:
  - ray stop
  # With these health checks a silent node is given up after about 20 s, not 60.
  - >-
    RAY_AUTH_MODE=token RAY_health_check_period_ms=1000 RAY_health_check_timeout_ms=4000
    RAY_health_check_failure_threshold=4
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --object-spilling-directory=/spill --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats

worker_start_ray_commands:
  - ray stop
  - >-
    RAY_AUTH_MODE=token ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
    --object-spilling-directory=/spill
