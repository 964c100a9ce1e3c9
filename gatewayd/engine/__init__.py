"""Turns frames into verdicts. Performs no I/O and reads no clock.

`pipeline` lists the stages. Modules, lowest layer first: `verdict`; `state`; `evidence`,
`transport` and `scoring`; `detectors`; `repair` and `rules`; `policy` and `incidents`; `monitors`;
`engine`; `pipeline`.
"""
