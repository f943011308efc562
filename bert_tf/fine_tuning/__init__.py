"""From labelled files to a trained model, its scores, its report and its export."""
