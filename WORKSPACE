workspace(name = "bert_tf_workspace")
