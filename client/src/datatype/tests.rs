//! What datatypes promise.
