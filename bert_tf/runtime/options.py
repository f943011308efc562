"""Where and how precisely a model runs."""

import importlib.util
import os
import sys

from bert_tf.errors import UserError
from bert_tf.options import Options, option


class InferenceDeviceOptions(Options):
    """Devices"""

    backend: str | None = option(
        None,
        "What runs the network: by default TensorFlow. The newest TPUs, Colab and Kaggle need JAX.",
        choices=("tensorflow", "jax"),
    )
    use_tpu: bool = option(False, "Run on a TPU. Fails if there is none.")
    tpu_name: str | None = option(None, "The TPU's name or grpc:// address. By default, this VM's.")
    tpu_zone: str | None = option(None, "The zone of --tpu_name.")
    gcp_project: str | None = option(None, "The project of --tpu_name.")
    master: str | None = option(None, "The TPU's address, in place of --tpu_name.")
    num_tpu_cores: int | None = option(
        None, "How many TPU cores to use. All by default; a dry run assumes 8.", minimum=1
    )
    tpu_dry_run: bool = option(
        False, "Trace and run a few TPU steps on the CPU, report on them, and write nothing."
    )
    tpu_type: str = option(
        "v5e",
        "The chip for which a dry run gives the least time of a step.",
        choices=("v2", "v3", "v4", "v5e", "v5p", "v6e"),
    )
    num_cpu_devices: int = option(
        1, "Split the CPU into this many replicas, to try out a run on several devices.", minimum=1
    )
    precision: str = option(
        "float32",
        "The type that layers compute in. Weights, softmax, LayerNorm and losses stay float32.",
        choices=("float32", "bfloat16", "float16"),
    )
    xla: bool = option(False, "Compile the steps with XLA. A TPU and JAX always do.")

    @property
    def wants_tpu(self) -> bool:
        return self.use_tpu

    @property
    def dry_run_replicas(self) -> int | None:
        """How many cores a dry run assumes. None in a real run."""
        return (self.num_tpu_cores or 8) if self.tpu_dry_run else None

    def in_full(self) -> "DeviceOptions":
        """Answers come from one device, unless the flags ask for several."""
        asks_for_several = self.use_tpu or self.tpu_dry_run or self.num_cpu_devices > 1
        strategy = None if asks_for_several else "one_device"
        return DeviceOptions.pick({"distribution_strategy": strategy} | vars(self))

    def __post_init__(self) -> None:
        super().__post_init__()
        if "tpu_type" in self.non_default() and not self.tpu_dry_run:
            raise UserError("--tpu_type is for --tpu_dry_run. Drop it.")
        if (self.wants_tpu or self.tpu_dry_run) and self.precision == "float16":
            raise UserError("TPUs have no float16. Use --precision=bfloat16.")


class DeviceOptions(InferenceDeviceOptions):
    """Devices"""

    # A command that trains has these too.
    iterations_per_loop: int = option(1000, "The most steps in each call to a TPU.", minimum=1)
    distribution_strategy: str | None = option(
        None,
        "By default, mirrored if there are several GPUs. multi_worker_mirrored reads TF_CONFIG.",
        choices=("one_device", "mirrored", "multi_worker_mirrored", "tpu"),
    )
    shard_weights: bool = option(
        False, "With JAX, spread the weights and Adam's slots over the devices, to save memory."
    )

    @property
    def wants_tpu(self) -> bool:
        return self.use_tpu or self.distribution_strategy == "tpu"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.use_tpu and self.distribution_strategy not in (None, "tpu"):
            raise UserError("--use_tpu contradicts --distribution_strategy. Give one of them.")
        if self.distribution_strategy == "one_device" and self.num_cpu_devices > 1:
            raise UserError("--num_cpu_devices contradicts one_device. Give one of them.")


def choose_backend(name: str | None) -> None:
    """Keras takes its back end once, when it or TensorFlow is first imported."""
    if name == "jax" and not importlib.util.find_spec("jax"):
        raise UserError("--backend=jax needs JAX. Run: pip install jax")
    if "keras" not in sys.modules:
        os.environ["KERAS_BACKEND"] = name or "tensorflow"
