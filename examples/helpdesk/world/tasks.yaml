# Model-written. The test tasks share no ticket and no wording with the rest.
- id: close-101
  query: Ticket 101 works now, thanks.
  result: update tickets set status = 'closed' where id = 101
- id: escalate-102
  query: Ticket 102 is blocking the whole office.
  result: update tickets set priority = 'high' where id = 102
- id: finance-103
  query: Ticket 103 is about an invoice.
  result: update tickets set team = 'finance' where id = 103
- id: identity-104
  query: The customer on ticket 104 cannot sign in.
  result: update tickets set team = 'identity' where id = 104
- id: close-105
  query: We found the cause of ticket 105 and fixed it.
  result: update tickets set status = 'closed' where id = 105
- id: escalate-106
  query: The customer on ticket 106 cannot wait.
  result: update tickets set priority = 'high' where id = 106
- id: finance-107
  query: The customer on ticket 107 was charged twice.
  result: update tickets set team = 'finance' where id = 107
- id: identity-108
  query: Ticket 108 is about a forgotten password.
  result: update tickets set team = 'identity' where id = 108
- id: close-109
  query: Ticket 109 is solved.
  result: update tickets set status = 'closed' where id = 109
- id: escalate-110
  query: Ticket 110 is urgent.
  result: update tickets set priority = 'high' where id = 110
- id: finance-111
  query: Ticket 111 asks for a refund.
  result: update tickets set team = 'finance' where id = 111
- id: identity-112
  query: Ticket 112 says that the login page rejects them.
  result: update tickets set team = 'identity' where id = 112
- id: close-113
  query: Nothing more is needed on ticket 113.
  result: update tickets set status = 'closed' where id = 113
- id: escalate-114
  query: Production is down, see ticket 114.
  result: update tickets set priority = 'high' where id = 114
- id: finance-115
  query: Ticket 115 is a question about a payment.
  result: update tickets set team = 'finance' where id = 115
- id: identity-116
  query: The user on ticket 116 is locked out of their account.
  result: update tickets set team = 'identity' where id = 116
- id: close-117
  query: The customer on ticket 117 says that all is well again.
  result: update tickets set status = 'closed' where id = 117
- id: escalate-118
  query: Ticket 118 needs attention right now.
  result: update tickets set priority = 'high' where id = 118
- id: finance-119
  query: The customer on ticket 119 wants a receipt.
  result: update tickets set team = 'finance' where id = 119
- id: identity-120
  query: Ticket 120 is about a sign-in code that never arrives.
  result: update tickets set team = 'identity' where id = 120
- id: close-121
  query: Ticket 121 works now, thanks.
  result: update tickets set status = 'closed' where id = 121
- id: escalate-122
  query: Ticket 122 is blocking the whole office.
  result: update tickets set priority = 'high' where id = 122
- id: finance-123
  query: Ticket 123 is about an invoice.
  result: update tickets set team = 'finance' where id = 123
- id: identity-124
  query: The customer on ticket 124 cannot sign in.
  result: update tickets set team = 'identity' where id = 124
- id: close-125
  query: We found the cause of ticket 125 and fixed it.
  result: update tickets set status = 'closed' where id = 125
- id: escalate-126
  query: The customer on ticket 126 cannot wait.
  result: update tickets set priority = 'high' where id = 126
- id: finance-127
  query: The customer on ticket 127 was charged twice.
  result: update tickets set team = 'finance' where id = 127
- id: identity-128
  query: Ticket 128 is about a forgotten password.
  result: update tickets set team = 'identity' where id = 128
- id: close-129
  query: Ticket 129 is solved.
  result: update tickets set status = 'closed' where id = 129
- id: escalate-130
  query: Ticket 130 is urgent.
  result: update tickets set priority = 'high' where id = 130
- id: finance-131
  query: Ticket 131 asks for a refund.
  result: update tickets set team = 'finance' where id = 131
- id: identity-132
  query: Ticket 132 says that the login page rejects them.
  result: update tickets set team = 'identity' where id = 132
- id: close-133
  query: The fix for ticket 133 did the job.
  result: update tickets set status = 'closed' where id = 133
  split: test
- id: escalate-134
  query: We will lose the customer on ticket 134 unless we act today.
  result: update tickets set priority = 'high' where id = 134
  split: test
- id: finance-135
  query: Ticket 135 disputes a bill.
  result: update tickets set team = 'finance' where id = 135
  split: test
- id: identity-136
  query: The customer on ticket 136 needs a password reset.
  result: update tickets set team = 'identity' where id = 136
  split: test
- id: close-137
  query: Ticket 137 has been sorted out.
  result: update tickets set status = 'closed' where id = 137
  split: test
- id: escalate-138
  query: Ticket 138 is an emergency.
  result: update tickets set priority = 'high' where id = 138
  split: test
- id: finance-139
  query: Ticket 139 asks why the price went up.
  result: update tickets set team = 'finance' where id = 139
  split: test
- id: identity-140
  query: Ticket 140 says that their login has stopped working.
  result: update tickets set team = 'identity' where id = 140
  split: test
- id: close-141
  query: Ticket 141 is no longer a problem.
  result: update tickets set status = 'closed' where id = 141
  split: test
- id: escalate-142
  query: Ticket 142 must be handled at once.
  result: update tickets set priority = 'high' where id = 142
  split: test
- id: finance-143
  query: The customer on ticket 143 paid too much.
  result: update tickets set team = 'finance' where id = 143
  split: test
- id: identity-144
  query: The user on ticket 144 has trouble logging in.
  result: update tickets set team = 'identity' where id = 144
  split: test
- id: close-145
  query: The fix for ticket 145 did the job.
  result: update tickets set status = 'closed' where id = 145
  split: test
- id: escalate-146
  query: We will lose the customer on ticket 146 unless we act today.
  result: update tickets set priority = 'high' where id = 146
  split: test
- id: finance-147
  query: Ticket 147 disputes a bill.
  result: update tickets set team = 'finance' where id = 147
  split: test
- id: identity-148
  query: The customer on ticket 148 needs a password reset.
  result: update tickets set team = 'identity' where id = 148
  split: test
- id: close-149
  query: Ticket 149 has been sorted out.
  result: update tickets set status = 'closed' where id = 149
  split: test
- id: escalate-150
  query: Ticket 150 is an emergency.
  result: update tickets set priority = 'high' where id = 150
  split: test
- id: finance-151
  query: Ticket 151 asks why the price went up.
  result: update tickets set team = 'finance' where id = 151
  split: test
- id: identity-152
  query: Ticket 152 says that their login has stopped working.
  result: update tickets set team = 'identity' where id = 152
  split: test
- id: close-153
  query: Ticket 153 is no longer a problem.
  result: update tickets set status = 'closed' where id = 153
  split: test
- id: escalate-154
  query: Ticket 154 must be handled at once.
  result: update tickets set priority = 'high' where id = 154
  split: test
- id: finance-155
  query: The customer on ticket 155 paid too much.
  result: update tickets set team = 'finance' where id = 155
  split: test
- id: identity-156
  query: The user on ticket 156 has trouble logging in.
  result: update tickets set team = 'identity' where id = 156
  split: test
