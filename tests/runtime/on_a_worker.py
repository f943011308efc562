"""Runs commands as a pod's client does, with a worker's CPU in place of the TPU.

python on_a_worker.py ADDRESS                    is the worker.
python on_a_worker.py ADDRESS STEP COMMANDS_JSON is the client. It is killed once it has saved STEP.
"""

import functools
import json
import os
import signal
import sys
from unittest import mock

from bert_tf.checkpoints.tf1 import bundle
from bert_tf.commands import console, main
from bert_tf.pretraining import feeding

# isort: split
import tensorflow as tf

address, *client = sys.argv[1:]
cluster = tf.train.ClusterSpec({"worker": [address]})
if not client:
    tf.distribute.Server(cluster).join()

resolvers, list_steps = tf.distribute.cluster_resolver, bundle.list_steps
resolvers.TPUClusterResolver = lambda tpu, **_: resolvers.SimpleClusterResolver(cluster, tpu)
tf.tpu.experimental.initialize_tpu_system = lambda _: mock.Mock(num_tasks=1, num_tpus_per_task=1)
tf.distribute.TPUStrategy = lambda _: tf.distribute.MirroredStrategy(["/job:worker/task:0/CPU:0"])
feeding.Bookmarks = functools.partial(feeding.Bookmarks, tokens_apart=90_000)


def list_steps_and_die(folder, step, *rest):
    list_steps(folder, step, *rest)
    if step == int(client[0]):
        os.kill(os.getpid(), signal.SIGKILL)


bundle.list_steps = list_steps_and_die
console.set_up()
for command, *flags in json.loads(client[1]):
    main.execute(command, [*flags, "--use_tpu", f"--master=grpc://{address}"])
