# The seven criteria and their weights are those published for Orchard-SWE. The questions are ours.
- name: fix
  question: Is the change small, and does it remove the cause rather than hide the symptom?
  weight: 0.15
- name: reproduction
  question: Did the agent write a test that shows the reported fault before the fix?
  weight: 0.18
- name: edges
  question: Do its tests try the edge cases around the fault?
  weight: 0.12
- name: assertions
  question: Do its tests assert on results, rather than print them or only run the code?
  weight: 0.15
- name: strictness
  question: Would its tests fail on a plausible but wrong fix?
  weight: 0.14
- name: regressions
  question: Did it run the project's existing tests after the change?
  weight: 0.12
- name: follow_through
  question: Did its checks really run, and did it act on those that failed?
  weight: 0.14
