"""Export a trained model for TF Serving, or as ONNX.

bert-tf export --model_dir=run --export_dir=served
bert-tf export --model_dir=run --export_dir=small --quantize=int8 --dev_file=dev.csv
"""

from bert_tf.workflows.jobs import ExportJob

JOB = ExportJob


def run(job: ExportJob) -> None:
    from bert_tf.workflows import export

    export.run_and_explain(job)
