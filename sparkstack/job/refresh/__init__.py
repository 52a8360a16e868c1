"""The nightly job: retrain when due, promote on evidence, check the day's rows, and replace its partition."""
