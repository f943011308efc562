"""Check in a few minutes that a TPU or a GPU gives the CPU's results, and print its speed.

bert-tf check_device --use_tpu --precision=bfloat16
"""

import os
import secrets
import tempfile

from bert_tf import outputs, storage
from bert_tf.commands import main
from bert_tf.commands.flags import Flags
from bert_tf.options import Options, option
from bert_tf.runtime.options import DeviceOptions


class CheckOptions(Options):
    """The check"""

    scratch_dir: str | None = option(
        None, "Holds its files until it ends. Several hosts need one that they all reach."
    )


GROUPS = (CheckOptions, DeviceOptions)


def run(flags: Flags) -> None:
    from bert_tf.pretraining import device_check
    from bert_tf.runtime.devices import connect

    scratch = flags[CheckOptions].scratch_dir or tempfile.gettempdir()
    devices = connect(flags[DeviceOptions], scratch_dir=scratch)
    number = devices.of_the_chief(secrets.randbits(30))
    folder = os.path.join(scratch, f"{storage.SCRATCH_MARK}check-{number:08x}")
    same_devices = [
        f"--{name}={value}" for name, value in flags[DeviceOptions].non_default().items()
    ]
    try:
        for command, *arguments in device_check.prepare(folder, devices):
            main.execute(command, [*arguments, *same_devices])
            devices.wait_for_all()  # The chief has then written the results.
        device_check.compare(folder, devices)
        device_check.print_speed(folder, devices)
    finally:
        if devices.writes:
            outputs.discard(folder)
