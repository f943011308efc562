#!/usr/bin/env python3
from bert_tf.cli.main import main

if __name__ == "__main__":
    main("create_pretraining_data")
