"""File names and format of an export directory."""

KIND = "malstm ONNX export"
FORMAT_VERSION = 1
TOKENIZER, JAVASCRIPT_TOKENIZER = "tokenizer.json", "tokenizer-js.json"
ENCODER, DOCUMENT_ENCODER = "model.onnx", "document.onnx"
SCORE, CLASSIFIER = "score.onnx", "classifier.onnx"
