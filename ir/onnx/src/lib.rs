//! Imports ONNX models as wavefuse graphs.
