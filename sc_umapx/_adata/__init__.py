"""The only code that knows the slots of AnnData and MuData: views in, records in and out, one commit."""
