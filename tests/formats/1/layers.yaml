format: 1
layers:
- note:
    text: Be brief.
- reformat:
    style: xml
- faults:
    tasks:
    - lamp-3
    rate: 1.0
    kinds:
    - outage
