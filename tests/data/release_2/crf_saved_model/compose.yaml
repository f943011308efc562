services:
  bert:
    image: tensorflow/serving:2.20.0
    command: ["--model_config_file=/models/bert/models.config", "--enable_batching=true", "--batching_parameters_file=/models/bert/batching.config"]
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    volumes: [".:/models/bert:ro"]
    restart: unless-stopped
