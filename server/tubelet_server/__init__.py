"""The Tubelet server: engine, temporal stage and gRPC service."""
