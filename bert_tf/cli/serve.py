"""Try a model behind TF Serving's REST routes, with no Docker. Use TF Serving in production.

bert-tf serve --model_dir=served
"""

from bert_tf.workflows.jobs import ServeJob

JOB = ServeJob


def run(job: ServeJob) -> None:
    from bert_tf.workflows import serve

    serve.run(job.server)
